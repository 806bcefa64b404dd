"""What the machine that will run the code has."""

from tensel.target.target import Target

__all__ = ["Target"]
