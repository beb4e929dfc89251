"""Policies, and batches of them."""

from pacjax.policies._batches import enumerate_deterministic, grid, sample, simplex_grid
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._combined import Mixture, NonStationary
from pacjax.policies._controller import Controller
from pacjax.policies._functions import Categorical, Function, Recurrent
from pacjax.policies._histories import history_tree, history_window
from pacjax.policies._interface import AbstractPolicy, Shared
from pacjax.policies._profile import Profile
from pacjax.policies._stacking import stack
from pacjax.policies._tables import AbstractReactivePolicy, Deterministic, Softmax, Tabular

__all__ = [
    "AbstractPolicy",
    "AbstractReactivePolicy",
    "AlphaVectors",
    "Categorical",
    "Controller",
    "Deterministic",
    "Function",
    "Mixture",
    "NonStationary",
    "Profile",
    "Recurrent",
    "Shared",
    "Softmax",
    "Tabular",
    "enumerate_deterministic",
    "grid",
    "history_tree",
    "history_window",
    "sample",
    "simplex_grid",
    "stack",
]
