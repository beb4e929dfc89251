"""What an optimistic agent has learnt, as its user holds it."""

from collections.abc import Callable

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base import archive
from pacjax._explore import record
from pacjax._explore.learner import Learner
from pacjax.policies._interface import AbstractPolicy


class AgentState(eqx.Module):
    """All that an agent has learnt, with the settings that it had at `init`.

    Attributes:
        learner: the samples and values, in a layout that may change.

    Examples:
        >>> agent = pj.RMax(m=1, q_max=10.0)
        >>> state = agent.update(agent.init(1, 2, 0.5), 0, 1, 3.0, 0, terminated=True)
        >>> print(state.q, state.samples)
        [[10.  3.]] [[0 1]]
        >>> state.save("agent.npz")
        >>> print(agent.init(1, 2, 0.5).load("agent.npz").q)
        [[10.  3.]]
    """

    learner: Learner

    @property
    def q(self) -> Float[Array, "..."]:
        """The optimistic action values, of shape `(S, A)` with `-inf` for masked actions; with units, one a unit.

        With a horizon they are those of an episode's first step.
        """
        return self._view(lambda learner: learner.space.table(learner.q))

    @property
    def samples(self) -> Int[Array, "..."]:
        """The number of samples behind each value."""
        return self._view(lambda learner: learner.space.table(learner.used))

    @property
    def policy(self) -> AbstractPolicy:
        """The greedy policy, which splits ties evenly. With a horizon it has a stage for each step."""
        return self._view(Learner.policy)

    def save(self, path: archive.FilePath) -> None:
        """Write the state to one file, which replaces an older one only once it is complete.

        Args:
            path: the file.
        """
        record.write(path, self.learner)

    def load(self, path: archive.FilePath) -> "AgentState":
        """Read a saved state. Call it on `agent.init(...)`, with the agent and arguments used before.

        Args:
            path: the file.

        Returns:
            The state as it was saved. A distance is code, so it is this state's.

        Raises:
            ValueError: if the file is damaged, or was saved with other settings, sizes or precision.
        """
        return AgentState(record.read(path, self.learner))

    def _view(self, of_lanes: Callable[[Learner], PyTree]) -> PyTree:
        """The one lane of what `of_lanes` gives, after any axes that `vmap` has put before the state's own."""

        def view(learner: Learner) -> PyTree:
            return of_lanes(learner)[0]

        for _ in self.learner.stale.shape[:-1]:
            view = jax.vmap(view)
        return view(self.learner)
