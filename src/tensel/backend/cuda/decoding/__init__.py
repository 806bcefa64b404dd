"""Templates for the operators of a language model's step: packed weights and a paged cache."""
