"""Operators whose order or size depends on the data: sorting, unique, dynamic slices, trees."""
