"""Measure what a live server really supports."""

from .measuring import NotServed, measure

__all__ = ["NotServed", "measure"]
