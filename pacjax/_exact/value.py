"""`exact_value`: policy evaluation by dynamic programming, and what other verbs need of it."""

import jax
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import ArrayInput, as_count, as_real, raise_faults
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._exact import scales, shortcuts
from pacjax._exact.chain import DENSE_UP_TO, Flags, PolicyChain, from_start
from pacjax._exact.evaluation import Chains, Evaluation, dimensions, gross_values
from pacjax._exact.evaluators import Finite, evaluator_for, evaluator_over, span_of
from pacjax._exact.finite import Span
from pacjax._exact.host.failures import unconverged as unconverged
from pacjax._models.average import ENDS
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.mean import AbstractMean
from pacjax._simulate.verbs import Policies
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

MAX_ITERATIONS = 100_000
_TYPICAL_SWEEPS = 400


def exact_value(
    model: AbstractModel,
    policies: Policies,
    horizon: int | None = None,
    *,
    per_state: bool = False,
    terminal_values: ArrayInput = None,
    max_iterations: int = MAX_ITERATIONS,
    progress: bool = True,
) -> Float[Array, "..."]:
    """Each policy's expected return from the start, by dynamic programming.

    Every value is accurate relative to its own size, whatever other states are worth: to 1e-4 or better in float32.
    Where gains and losses offset each other, it is accurate relative to theirs.

    It works under `jit`, `vmap` and `grad`.

    Args:
        model: a model with tables. Its time limit, if it has one, ends the return. For `AverageReward` and no horizon
            the result is the gain. For `Windowed` it is the expected mean over the window.
        policies: a batch of policies with finite memory. For those with memory, or a hidden state, the system is over
            pairs of a state and a node.
        horizon: the most rewards to count. `None` counts all. With a discount of 1 that is the total until the
            episode ends, or comes to rest where nothing is paid.
        per_state: give the value from each first state, on an axis after the batch.
        terminal_values: with a horizon or a time limit, what each state is worth to an episode that is cut off there,
            of shape `(S,)`. It is discounted as one more reward would be.
        max_iterations: the most steps of an iteration, which is used beyond 128 states.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        An array with the batch axes of `policies`, then the states if `per_state`, and then a game's players.

    Raises:
        TypeError: if the model has no tables, or the policies cannot be put in tables.
        ValueError: if a policy does not fit the model, or a value cannot be had: the discount is 1 and nothing ends the
            return, the series does not converge, the value overflows, or large rewards cancel and hide small ones.

    Examples:
        >>> river = pj.domains.river_swim()
        >>> left_and_right = pj.policies.Deterministic([[0] * 6, [1] * 6])
        >>> [round(value) for value in pj.exact_value(river, left_and_right).tolist()]
        [93, 8027]
    """
    tables = tables_of(model, "exact_value")
    objective = model.objective
    span = _span(tables, objective, horizon)
    terminal = as_terminal_values(terminal_values, tables, objective, horizon)
    evaluator = evaluator_over(objective, span, as_count("max_iterations", max_iterations), any_discount=True)
    if terminal is not None and isinstance(evaluator, Finite):
        evaluator = replaced(evaluator, terminal=terminal)
    job = Evaluation(tables, as_policy(policies), evaluator, per_state=bool(per_state))

    values = shortcuts.run(job, progress)
    spread = scales.spread_of(job.tables)
    if spread.is_safe:
        return values
    fixed = jax.lax.stop_gradient(values)
    index = ", ".join(["{}"] * values.ndim)
    subject = f"the value at index ({index})" if index else "the value"
    return raise_faults(values, [spread.cancellation(fixed, gross_values(job, spread, fixed), subject)])


def unguarded_value(model: AbstractModel, policies: Policies, horizon: int | None = None) -> Float[Array, "..."]:
    """`exact_value` without the check for rewards that cancel, which on traced tables compiles the solver twice."""
    tables = tables_of(model, "exact_value")
    evaluator = evaluator_over(model.objective, _span(tables, model.objective, horizon), MAX_ITERATIONS)
    return shortcuts.run(Evaluation(tables, as_policy(policies), evaluator, per_state=False), progress=False)


def _span(tables: AbstractTabular, objective: AbstractObjective, horizon: int | None) -> Span | None:
    require_endless_if_averaged(tables, objective)
    return span_of(objective, None if horizon is None else as_count("horizon", horizon, least=0))


def require_endless_if_averaged(tables: AbstractTabular, objective: AbstractObjective) -> None:
    """Refuse the long-run average of episodes that can end."""
    if isinstance(objective, AbstractMean) and objective.time_limit is None and tables.dynamics.terminates:
        raise ValueError(ENDS)


def as_terminal_values(
    given: ArrayInput, tables: AbstractTabular, objective: AbstractObjective, horizon: int | None
) -> Float[Array, " S"] | None:
    """A user's terminal values, checked."""
    if given is None:
        return None
    if isinstance(objective, AbstractMean):
        raise ValueError(f"terminal_values add to a sum of rewards, and this model's return is a {objective.quantity}.")
    if horizon is None and objective.time_limit is None:
        raise ValueError("terminal_values follow the last step, so they need a horizon or a time limit.")
    if not tables.shares_reward:
        raise ValueError("terminal_values are one for each state, and this game's players have different rewards.")
    values = as_real("terminal_values", given, lambda x: abs(x) < np.inf, "finite")
    states = tables.dynamics.num_states
    if values.shape != (states,):
        raise ValueError(f"terminal_values must have shape (S,) = ({states},), not {values.shape}.")
    return values


def has_exact_value(model: AbstractModel, policies: AbstractPolicy) -> bool:
    """Whether `exact_value` takes these."""
    return model.tables() is not None and policies.is_discrete


@compiled
def exact_work(model: AbstractModel, policy: AbstractPolicy) -> int:
    """About how many operations one policy's value takes."""
    unknowns, entries = dimensions(tables_of(model, "exact_value"), policy)
    if unknowns <= DENSE_UP_TO:
        return unknowns * (unknowns**2 + entries)
    return _TYPICAL_SWEEPS * entries


def start_values(
    mdp: MDP, objective: AbstractObjective, probabilities: Float[Array, "P S A"], max_iterations: int
) -> tuple[Float[Array, " P"], Flags]:
    """The values of memoryless policies from the start, and whether each converged. It never raises."""
    chains = Chains(lambda t, reward, discount: PolicyChain(mdp, probabilities, reward, discount))
    values, converged = chains.values(evaluator_for(objective, None, max_iterations), mdp.expected_reward)
    return from_start(mdp, values), converged
