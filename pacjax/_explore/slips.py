"""What can go wrong while an agent runs, kept as one number for each lane."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from pacjax._base.checks import Fault, real_dtype
from pacjax._explore.episodes import NOT_FINITE
from pacjax._models.steps import NOT_A_FLAG

_MESSAGES = {
    "init": "{agent}.init returned NaN in its state.",
    "start_episode": "{agent}.start_episode returned NaN in its state.",
    "update": "{agent}.update returned NaN in its state.",
    "end_episode": "{agent}.end_episode returned NaN in its state.",
    "policy": "{agent}.policy returned NaN, an action that does not exist, or rows that are no probabilities. "
    "For action values q, return q.argmax(-1).",
    "nan action": "{agent}.act returned NaN.",
    "range": "{agent}.act returned the action {{value:.0f}}, which is out of range: actions run from 0 to {last}.",
    "allowed": "{agent}.act returned an action that is masked, or that the model does not allow.",
    "observation": "A state is out of range: the model showed {{value:.0f}}. Check num_states.",
    "flag": NOT_A_FLAG,
    "reward": NOT_FINITE,
}


class Slip(NamedTuple):
    """The first thing that has gone wrong in each lane. What follows from it is not the cause, and is not kept."""

    code: Int[Array, " L"]
    """The place of its message, from 1; or 0 for none."""
    value: Int[Array, " L"]

    def noting(self, kind: str, bad: Bool[Array, " L"], value: ArrayLike | None = None) -> "Slip":
        is_first = bad & (self.code == 0)
        return Slip(
            code=jnp.where(is_first, list(_MESSAGES).index(kind) + 1, self.code),
            value=self.value if value is None else jnp.where(is_first, jnp.asarray(value, jnp.int32), self.value),
        )

    def fault(self, agent: str, num_actions: int | None) -> Fault:
        """That of the first lane that has one."""
        lane = jnp.argmax(self.code > 0)
        return _Chosen(
            found=self.code[lane] > 0,
            position=self.code[lane][None],
            value=self.value[lane].astype(real_dtype()),
            message="",
            messages=tuple(text.format(agent=agent, last=(num_actions or 0) - 1) for text in _MESSAGES.values()),
        )


class _Chosen(Fault):
    """A fault whose position is the code of its message. A fault for each message would take longer to compile."""

    messages: tuple[str, ...] = eqx.field(static=True)

    def raise_if_found(self) -> None:
        code = np.asarray(self.position).ravel()[np.asarray(self.found).argmax()]
        self.reworded(self.messages[code - 1]).raise_if_found()
