"""Passes over graph functions, one a file. `tensel.driver` lists them in order."""
