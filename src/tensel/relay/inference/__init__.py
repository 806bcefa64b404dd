"""Type inference: `checker` states what a program needs of its types, and `solver` finds them."""
