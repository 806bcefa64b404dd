"""The operators that only gradients need."""
