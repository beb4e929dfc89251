"""How many steps a simulation needs."""

from pacjax._base.checks import ArrayInput
from pacjax._guarantees.arguments import as_epsilon
from pacjax._guarantees.problem import Problem
from pacjax._models.interface import AbstractModel, as_model
from pacjax.policies._interface import AbstractPolicy


def horizon_for(model: AbstractModel, epsilon: ArrayInput) -> int:
    """The fewest rewards after which the rest add at most `epsilon / 2` to any policy's value.

    With R a bound on the size of a step's expected reward, that is the least H >= 1 with
    `R * discount^H / (1 - discount) <= epsilon / 2`, or the model's time limit if that is less. H - 1 is the
    ε/2-horizon time of Jain and Varaiya, which leaves the other half of `epsilon` for sampling error.

    Args:
        model: a model with tables or a `reward_range`. For the average reward it needs a stated mixing bound.
        epsilon: the error that is allowed in all.

    Returns:
        The number of steps.

    Raises:
        ValueError: if the size of the rewards is not known, or the discount is 1 and there is no time limit.
        TypeError: if the discount is traced.

    Examples:
        >>> model = pj.MDP(np.ones((1, 1, 1)), 1.0, discount=0.9)
        >>> pj.horizon_for(model, 0.1), pj.horizon_for(model.with_time_limit(20), 0.1)
        (51, 20)
    """
    objective = as_model(model).objective
    allowed = as_epsilon(epsilon) / 2
    if objective.time_limit is not None and objective.horizon(1.0) == objective.time_limit:
        return objective.time_limit  # Every step counts, whatever the size of the rewards.
    bound = model.reward_bound()
    if bound is None:
        raise ValueError("The horizon depends on the size of the rewards: give the Simulator a reward_range.")
    discount = float(objective.discount)
    # The most that a value can be off by. With a discount of 1, only an average leaves a tail.
    size = float(bound) / (1 - discount) if discount < 1 else 2 * float(bound)
    return objective.horizon(allowed / max(size, allowed))


def horizon_within(model: AbstractModel, batches: tuple[AbstractPolicy, ...], share: float) -> int:
    """Steps that leave at most this share of the range of these policies' values unseen."""
    return Problem.of(model, batches).horizon_within(share)
