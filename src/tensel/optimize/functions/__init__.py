"""Passes on the signatures of functions and the calls between them, which only users run."""
