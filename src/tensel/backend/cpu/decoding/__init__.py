"""The operator templates of a language model's step: packed matrices and paged attention."""
