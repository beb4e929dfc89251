"""The premises of a model that declares nothing of its rewards, for the bounds that need nothing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from pacjax._base.checks import real_dtype
from pacjax._base.compiling import compiled
from pacjax._guarantees.outline import first_of, outline_of
from pacjax._guarantees.premises import Derived, Premises
from pacjax._models.interface import AbstractModel
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling.hashing import Noise
from pacjax._simulate.lanes import Keep, Lane, Tick, advance, blank_noise, start
from pacjax._stats.refutation import Declaration
from pacjax.policies._interface import AbstractPolicy

NEGLIGIBLE = 1e-7
"""A share of the discount's weight. Even if rewards grow in proportion to time, it holds less than rounding can add."""


def sees_all(objective: AbstractObjective, horizon: int) -> bool:
    """Whether the steps beyond the horizon are known to be negligible, whatever the size of the rewards."""
    try:
        return objective.needs_horizon or horizon >= objective.horizon(NEGLIGIBLE)
    except (ValueError, TypeError):  # an average with no mixing bound, or a traced discount
        return False


def undeclared(model: AbstractModel, policies: AbstractPolicy) -> Derived:
    """Any finite return is possible, and the value is taken to be the mean simulated return."""
    players = outline_of(model, policies).players
    nothing = np.zeros(players, real_dtype())
    unknown = np.full(players, np.inf, real_dtype())
    low = np.full(players, -np.inf, real_dtype())
    known = Premises(
        low=low,
        high=unknown,
        std=unknown,
        below=nothing,
        above=nothing,
        sensitivity=unknown,
        bounded=False,
        assumptions=model.assumptions(),
    )
    yes = np.ones((), bool)
    return Derived(known, Declaration(low, unknown, None), is_finite=yes, is_consistent=yes)


def is_random(model: AbstractModel, batches: tuple[AbstractPolicy, ...]) -> bool:
    """Whether any noise can reach a state or a reward. If not, equal samples are no accident."""
    return any(_reads_noise(model, first_of(batch)) for batch in batches)


@compiled
def _reads_noise(model: AbstractModel, policy: AbstractPolicy) -> bool:
    if model._specialise(policy).bind is not None:  # Tables draw every outcome, even a certain one.
        return True
    policy = policy.prepared()

    def first_step(first_noise: Noise, noise: Noise) -> tuple[Lane, Lane]:
        lane = start(model, False, policy, first_noise)
        tick = Tick(weight=jnp.ones((), real_dtype()), due=None)
        after, _ = advance(model, policy, lane, noise, tick, keep=Keep.NOTHING, freeze=False)
        return lane, after

    blanks = blank_noise(policy.draws, model.init_draws), blank_noise(policy.draws, model.draws)
    program = jax.make_jaxpr(first_step)(*blanks).jaxpr
    _, is_used = dce_jaxpr(program, [True] * len(program.outvars))
    return any(used and bool(blank.size) for used, blank in zip(is_used, jax.tree.leaves(blanks), strict=True))
