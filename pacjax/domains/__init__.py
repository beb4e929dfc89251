"""Ready-made problems, and the rules that go with three of them."""

from pacjax.domains._hidden import fishery, tiger
from pacjax.domains._operations import admission_rule, inventory, queue_admission, reorder_rule
from pacjax.domains._perishable import perishable, perishable_rule
from pacjax.domains._simulators import noisy_corridor
from pacjax.domains._tabular import garnet, jackpot_gridworld, lottery, noisy_chain, river_swim

__all__ = [
    "admission_rule",
    "fishery",
    "garnet",
    "inventory",
    "jackpot_gridworld",
    "lottery",
    "noisy_chain",
    "noisy_corridor",
    "perishable",
    "perishable_rule",
    "queue_admission",
    "reorder_rule",
    "river_swim",
    "tiger",
]
