"""What verbs ask of a model. Each question gives the answer, or an error that says what is missing."""

from typing import cast

from pacjax._base.functions import overrides
from pacjax._models.built_in import has_own_steps
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel, RewardBounds, as_model
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP
from pacjax._models.tabular import AbstractTabular


def tables_of(model: object, purpose: str) -> AbstractTabular:
    """The model's tables. `purpose` starts the error, as in "exact_value needs transition tables"."""
    if type(model) in (MDP, POMDP, MarkovGame):  # The checks below would be a third of a small call.
        return cast(AbstractTabular, model)
    model = as_model(model)
    tables = model.tables()
    if tables is None:
        raise TypeError(
            f"{purpose} needs transition tables, which this {type(model).__name__} lacks: its tables() gives None. "
            "Use evaluate or certify, which simulate."
        )
    if not isinstance(tables, AbstractTabular) or has_own_steps(tables):
        raise TypeError(f"tables() must give an MDP, a POMDP or a MarkovGame, not a {type(tables).__name__}.")
    require_usual_weights(model, purpose)
    return tables


def mdp_of(model: object, purpose: str) -> MDP:
    """The tables of a model of one player who sees the state."""
    tables = tables_of(model, purpose)
    if not tables.shows_state:
        raise TypeError(
            f"{purpose} needs an MDP, not a {type(tables).__name__}. A POMDP's `mdp` has its state in view."
        )
    return tables.dynamics


def hides_state(model: object, purpose: str) -> bool:
    """Whether the model has the tables of one player who cannot see the state."""
    tables = tables_of(model, purpose)
    return not tables.shows_state and not tables.is_game


def game_of(model: object, purpose: str) -> MarkovGame:
    """The tables of a model of several players."""
    tables = as_model(model).tables()
    if not isinstance(tables, MarkovGame):
        raise TypeError(f"{purpose} needs a MarkovGame, or a model with such tables, not {type(model).__name__}.")
    return tables


def bounds_of(model: AbstractModel) -> RewardBounds | None:
    """What the model declares of its rewards. A plain pair is the range of a reward."""
    declared = model.reward_bounds()
    if declared is None or isinstance(declared, RewardBounds):
        return declared
    return RewardBounds(declared)


def num_actions_of(model: AbstractModel) -> int | tuple[int, ...] | None:
    """The number of actions, or of each player's; `None` if they are not known to be integers from 0 up."""
    told = getattr(model, "num_actions", None)
    return getattr(model.tables(), "num_actions", None) if told is None else told


def require_one_reward(model: AbstractModel) -> None:
    """Refuse a model in which "the best policy" means nothing."""
    tables = model.tables()
    if tables is not None and not tables.shares_reward:
        raise TypeError("Players with different rewards have no best profile. Use certify_nash.")


def require_usual_weights(model: AbstractModel, purpose: str) -> None:
    """Refuse a model whose returns are not those of its objective."""
    if overrides(model, AbstractModel, "weights"):
        raise TypeError(
            f"{purpose} needs rewards weighed by the discount, but {type(model).__name__} overrides weights. "
            "Keep the time in the state, and weigh the rewards in step."
        )
