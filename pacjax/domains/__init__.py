"""Ready-made problems, and the rules that go with three of them."""

from pacjax.domains._hard import deep_sea, six_arms
from pacjax.domains._hidden import fishery, tiger
from pacjax.domains._operations import admission_rule, inventory, queue_admission, reorder_rule
from pacjax.domains._overlays import with_corruption, with_noise
from pacjax.domains._perishable import perishable, perishable_rule
from pacjax.domains._simulators import mountain_car, noisy_corridor
from pacjax.domains._tabular import garnet, jackpot_gridworld, lottery, noisy_chain, river_swim

__all__ = [
    "admission_rule",
    "deep_sea",
    "fishery",
    "garnet",
    "inventory",
    "jackpot_gridworld",
    "lottery",
    "mountain_car",
    "noisy_chain",
    "noisy_corridor",
    "perishable",
    "perishable_rule",
    "queue_admission",
    "reorder_rule",
    "river_swim",
    "six_arms",
    "tiger",
    "with_corruption",
    "with_noise",
]
