"""Policies, and batches of them."""

from pacjax.policies._batches import enumerate_deterministic, grid, sample, simplex_grid, stack
from pacjax.policies._combined import Mixture, NonStationary
from pacjax.policies._functions import Categorical, Function
from pacjax.policies._interface import AbstractPolicy, Shared
from pacjax.policies._tables import AbstractReactivePolicy, Deterministic, Softmax, Tabular

__all__ = [
    "AbstractPolicy",
    "AbstractReactivePolicy",
    "Categorical",
    "Deterministic",
    "Function",
    "Mixture",
    "NonStationary",
    "Shared",
    "Softmax",
    "Tabular",
    "enumerate_deterministic",
    "grid",
    "sample",
    "simplex_grid",
    "stack",
]
