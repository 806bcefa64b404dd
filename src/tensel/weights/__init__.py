"""Formats of weight matrices, and their packing into panels. It needs NumPy, and no compiler."""
