"""Inputs that a model is unsure of, and training on them."""

from nirvana_core.generating.generators import compare
from nirvana_core.generating.nsga2 import Mating, Search
