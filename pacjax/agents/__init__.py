"""The usual baselines for exploration. They use nothing but the public `AbstractAgent`, so each is also an example."""

from pacjax.agents._optimistic_q import OptimisticQLearning
from pacjax.agents._psrl import PSRL
from pacjax.agents._q_learning import QLearning
from pacjax.agents._ucbvi import UCBVI

__all__ = ["PSRL", "UCBVI", "OptimisticQLearning", "QLearning"]
