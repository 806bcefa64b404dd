"""Descriptions of the processors that code can be compiled for."""

from tensel.importing import lazy
from tensel.target.target import Target

__all__ = ["Target"]

lazy.explain_missing(__name__)
