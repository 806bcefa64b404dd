"""Races Tensel against its peers: `python -m benchmarks`. docs/speed.md gives the method."""
