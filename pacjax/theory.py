"""The quantities of Jain and Varaiya's paper. No certificate rests on its two theorems."""

from pacjax._guarantees.geometry import convex_dimension, epsilon_net, kernel_distance, policy_distance
from pacjax._guarantees.mixing import mixing_rate
from pacjax._guarantees.printed import covering_bound, growth_constant, theorem_1_as_printed, theorem_2_as_printed

__all__ = [
    "convex_dimension",
    "covering_bound",
    "epsilon_net",
    "growth_constant",
    "kernel_distance",
    "mixing_rate",
    "policy_distance",
    "theorem_1_as_printed",
    "theorem_2_as_printed",
]
