"""Building nodes from plain data, and storing them as JSON."""
