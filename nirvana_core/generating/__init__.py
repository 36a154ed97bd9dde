"""Inputs that a model is unsure of, and training on them."""

from nirvana_core.generating.generators import compare

__all__ = ["compare"]
