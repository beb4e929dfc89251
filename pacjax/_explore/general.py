"""Many runs of any agent, as a job that calls its public methods under `vmap`.

Each round starts an episode in the lanes that are between two, steps until enough lanes have stopped, and concludes
their episodes. So a step pays nothing for starts, ends or hooks. No lane's run depends on how long it waits.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacjax._base.backend import ceil_div, nbytes, on_cpu, stage, take
from pacjax._base.checks import Fault, Numbers, in_range, is_traced, real_dtype
from pacjax._explore.calls import Caller
from pacjax._explore.cells import Cells
from pacjax._explore.current import Current, read_policy
from pacjax._explore.episodes import EPISODE_KEYS, RUN_KEYS, STARTS, STEPS, Tally, where_lanes
from pacjax._explore.in_place import has_nan, updated
from pacjax._explore.protocol import AbstractAgent, key_of
from pacjax._explore.rehearsal import Shapes, chosen, first_state, rehearse
from pacjax._explore.slips import Slip
from pacjax._explore.sweep import in_lanes
from pacjax._explore.trial import AbstractRuns, Greedy, Outcome, Trial
from pacjax._sampling import hashing
from pacjax.policies._interface import is_shared

_TICKS_IN_A_ROUND = 8


@dataclasses.dataclass(frozen=True)
class Plan:
    """The runs are cut into `items` groups of `lanes`."""

    items: int
    lanes: int


class Lanes(NamedTuple):
    """What a step changes."""

    learnt: list[Array]
    """The arrays of the agent's state, with lanes first."""
    place: PyTree
    """The model's states, as arrays of shape (C, L, ...)."""
    alive: Bool[Array, "C L"]
    clock: UInt32[Array, " L"]
    tally: Tally
    slip: Slip


class Stage(NamedTuple):
    """A group's state, when its work pauses."""

    index: Int[Array, ""]
    lanes: Lanes
    episode: Int[Array, " L"]
    """How many each lane has concluded."""
    scores: Float[Array, "scores episodes L"]
    reached: Int[Array, ""]
    """How many checkpoints all lanes have passed."""
    greedy: Greedy | None


class GeneralRuns(AbstractRuns):
    """A trial's runs, for any agent.

    Attributes:
        discount: as `init` is given it: an array, or a Python float for an agent that needs one.
        keeps_state: whether the outcome holds what each run has learnt.
    """

    trial: Trial
    caller: Caller
    discount: Any
    shapes: Shapes = eqx.field(static=True)
    batch_shape: tuple[int, ...] = eqx.field(static=True)
    keeps_state: bool = eqx.field(static=True)

    @classmethod
    def of(cls, agent: AbstractAgent, trial: Trial, *, keeps_state: bool) -> Self:
        """The job, if the agent's methods fit together and fit the model."""
        caller = Caller.of(agent, floats_are_data=True)
        discount = trial.problem.discount
        try:
            shapes = rehearse(caller, trial, discount, agent.batch_shape)
        except jax.errors.JAXTypeError:
            shapes = None  # The agent may be reading a float in Python, as in `if self.epsilon > 0`.
        if shapes is None:
            caller = Caller.of(agent, floats_are_data=False)
            discount = discount if is_traced(discount) else float(trial.episodes.discount)
            shapes = rehearse(caller, trial, discount, agent.batch_shape)
        return cls(
            trial=trial,
            caller=caller,
            discount=discount,
            shapes=shapes,
            batch_shape=agent.batch_shape,
            keeps_state=keeps_state,
        )

    @property
    def checkpoints(self) -> tuple[int, ...]:
        """Lanes wait for each other only where there is something to compute."""
        return self.trial.checkpoints if self.shapes.has_values else (self.trial.episodes.count,)

    def plan(self, streams: int) -> Plan:
        learnt = [leaf for leaf in self.shapes.learnt.leaves if isinstance(leaf, jax.ShapeDtypeStruct)]
        lanes = self.lanes_for(nbytes(learnt), streams)
        return Plan(items=ceil_div(self.total_runs, lanes), lanes=lanes)

    def begin(self, plan: Plan, index: Int[Array, ""]) -> Stage:
        episodes = self.trial.episodes
        zeros = jnp.zeros(plan.lanes, jnp.int32)
        learnt, is_nan = _Group.of(self, plan, index).initialised()
        copies = episodes.agents, plan.lanes
        lanes = Lanes(
            learnt=learnt,
            place=jax.tree.map(lambda x: jnp.broadcast_to(x, (*copies, *x.shape)), self.shapes.place.zeros()),
            alive=jnp.zeros(copies, bool),
            clock=zeros.astype(jnp.uint32),
            tally=Tally.start(episodes, plan.lanes),
            slip=Slip(zeros, zeros).noting("init", is_nan),
        )
        return Stage(
            index=index,
            lanes=lanes,
            episode=zeros,
            scores=jnp.zeros((len(episodes.scored), episodes.count, plan.lanes), real_dtype()),
            reached=jnp.zeros((), jnp.int32),
            greedy=Greedy.blank(len(self.checkpoints), plan.lanes) if self.shapes.has_values else None,
        )

    def advance(self, plan: Plan, index: Int[Array, ""], state: Stage, rounds: Int[Array, ""]) -> Stage:
        group = _Group.of(self, plan, index)

        def goes_on(carry: tuple[Stage, Array]) -> Bool[Array, ""]:
            state, ticks_left = carry
            return (ticks_left > 0) & ~self._is_over(state)

        ticks = jnp.minimum(rounds, 2**30 // _TICKS_IN_A_ROUND) * _TICKS_IN_A_ROUND
        state, _ = jax.lax.while_loop(goes_on, lambda carry: group.toward_checkpoint(*carry), (state, ticks))
        return state

    def _is_over(self, state: Stage) -> Bool[Array, ""]:
        return (state.reached == len(self.checkpoints)) | state.lanes.slip.code.any()

    def share_done(self, state: Stage) -> Float[Array, ""]:
        episodes = self.trial.episodes
        done = (state.episode + state.lanes.tally.tick / episodes.length).min() / episodes.count
        return jnp.where(self._is_over(state), 1, 0.999 * done)

    def end(self, plan: Plan, state: Stage) -> tuple[Outcome, list[Fault]]:
        lanes = state.lanes
        slip = lanes.slip
        # The checks of each step see what is written, and so miss an infinity added to its opposite.
        slip = slip.noting("update", jax.vmap(has_nan, axis_size=plan.lanes)(lanes.learnt))
        policy = None
        if self.shapes.policy is not None:
            current = _Group.of(self, plan, state.index).current(lanes.learnt)
            policy = current.policy
            slip = slip.noting("policy", current.is_bad)
        outcome = Outcome(
            scores=self.trial.scores(state.scores),
            greedy_value=None if state.greedy is None else state.greedy.value.T,
            policy=policy,
            state=lanes.learnt if self.keeps_state else None,
        )
        faults = [slip.fault(self.caller.name, self.trial.problem.num_actions)]
        if state.greedy is not None:
            faults.append(state.greedy.fault())
        return outcome, faults

    def finish(self, plan: Plan, items: PyTree) -> tuple[Outcome, list[Fault]]:
        outcome, faults = super().finish(plan, items)
        if self.keeps_state:
            outcome = outcome._replace(state=self.shapes.learnt.unpacked(outcome.state))
        if self.shapes.policy is None:
            return outcome, faults

        def unbatched_if_shared(node: PyTree) -> PyTree:
            first = (0,) * (len(self.batch_shape) + 1)
            return jax.tree.map(lambda x: x[first] if eqx.is_array(x) else x, node) if is_shared(node) else node

        policy = jax.tree.map(unbatched_if_shared, self.shapes.policy.unpacked(outcome.policy), is_leaf=is_shared)
        return outcome._replace(policy=policy), faults


@dataclasses.dataclass(frozen=True)
class _Group:
    """Moves the lanes of one item."""

    job: GeneralRuns
    settings: dict[str, Numbers]
    run: UInt32[Array, " L"]
    seeds: UInt32[Array, "4 2"]

    @classmethod
    def of(cls, job: GeneralRuns, plan: Plan, index: Int[Array, ""]) -> "_Group":
        setting, run = job.numbers(plan, index)
        settings = in_lanes(job.caller.settings, job.batch_shape, setting)
        return cls(job, settings, run.astype(jnp.uint32), job.trial.episodes.seeds)

    # The agent's methods in every lane.

    def _each(self, function: Callable[..., Any], *arguments: PyTree) -> Any:
        """`function(caller, *arguments)` for each lane's member of the sweep."""

        def of_one(settings: dict[str, Numbers], *arguments: PyTree) -> Any:
            return function(dataclasses.replace(self.job.caller, settings=settings), *arguments)

        axes = {name: 0 if values.ndim else None for name, values in self.settings.items()}
        in_axes = axes, *(0,) * len(arguments)
        return jax.vmap(of_one, in_axes, axis_size=len(self.run))(self.settings, *arguments)

    def _keys(self, purpose: int, number: Array) -> PRNGKeyArray:
        words = hashing.hash_pair(self.seeds[purpose], self.run, number)
        return jax.random.wrap_key_data(jnp.stack(words, -1), impl="threefry2x32")

    def initialised(self) -> tuple[list[Array], Bool[Array, " L"]]:
        job = self.job

        def init(caller: Caller, key: PRNGKeyArray) -> tuple[list[Array], Array]:
            state = first_state(caller, job.trial, job.discount, job.shapes.observation.zeros(), key)
            learnt = job.shapes.learnt.packed(state)
            return learnt, has_nan(learnt)

        return self._each(init, self._keys(RUN_KEYS, jnp.zeros_like(self.run)))

    def _called(self, method: str, lanes: Lanes, wanted: Array | None, *arguments: PyTree, **offered: Array) -> Lanes:
        """Change the agent's state in the lanes where that is wanted, or with `None` in all."""
        form = self.job.shapes.learnt

        def call(caller: Caller, learnt: list[Array], wanted: Array | None, arguments: PyTree, offered: PyTree) -> Any:
            def change(learnt: list[Array]) -> list[Array]:
                return form.packed(caller(method, form.unpacked(learnt), *arguments, **offered))

            return updated(change, learnt, wanted)

        learnt, is_nan = self._each(call, lanes.learnt, wanted, arguments, offered)
        return lanes._replace(learnt=learnt, slip=lanes.slip.noting(method, is_nan))

    def _actions(self, lanes: Lanes, observation: PyTree, word: UInt32[Array, " L"]) -> PyTree:
        job = self.job

        def act(caller: Caller, learnt: list[Array], *arguments: PyTree) -> PyTree:
            return chosen(caller, job.trial, job.shapes.learnt.unpacked(learnt), *arguments)

        return stage(self._each(act, lanes.learnt, observation, key_of(word), lanes.tally.tick))

    def current(self, learnt: list[Array]) -> Current:
        """Each lane's policy, as a list of its arrays."""
        shapes = self.job.shapes

        def read(caller: Caller, learnt: list[Array]) -> Current:
            assert shapes.policy is not None
            given = caller("policy", shapes.learnt.unpacked(learnt))
            current = read_policy(given, self.job.trial, f"{caller.name}.policy")
            return current._replace(policy=shapes.policy.packed(current.policy))

        return self._each(read, learnt)

    # Rounds.

    def toward_checkpoint(self, state: Stage, ticks_left: Int[Array, ""]) -> tuple[Stage, Int[Array, ""]]:
        """Run until every lane is at the next checkpoint, or the ticks are spent. Also gives the ticks left."""
        goal = jnp.array(self.job.checkpoints, jnp.int32)[state.reached]

        def goes_on(carry: tuple[Stage, Array]) -> Bool[Array, ""]:
            state, ticks_left = carry
            return (ticks_left > 0) & (state.episode < goal).any() & ~state.lanes.slip.code.any()

        state, ticks_left = jax.lax.while_loop(goes_on, lambda carry: self._round(*carry, goal), (state, ticks_left))
        arrived = (state.episode == goal).all()
        if state.greedy is not None:
            state = self._with_greedy_value(state, arrived)
        # The exact values count as a round, so that many checkpoints in a row cannot hold off a pause.
        return state._replace(reached=state.reached + arrived.astype(jnp.int32)), ticks_left - _TICKS_IN_A_ROUND

    def _with_greedy_value(self, state: Stage, arrived: Bool[Array, ""]) -> Stage:
        """Short of the checkpoint its row gets a blank, which a later call replaces."""
        assert state.greedy is not None
        lanes = state.lanes

        def evaluated() -> tuple[Greedy, Array]:
            current = self.current(lanes.learnt)
            assert current.probabilities is not None
            # NaN would keep an iterative solver going to its limit.
            return self.job.trial.greedy(jnp.nan_to_num(current.probabilities)), current.is_bad

        def blank() -> tuple[Greedy, Array]:
            return Greedy.blank(len(self.run)), jnp.zeros(len(self.run), bool)

        row, is_bad = jax.lax.cond(arrived, evaluated, blank)
        return state._replace(
            lanes=lanes._replace(slip=lanes.slip.noting("policy", is_bad)),
            greedy=state.greedy.with_row(state.reached, row),
        )

    def _round(self, state: Stage, ticks_left: Int[Array, ""], goal: Int[Array, ""]) -> tuple[Stage, Int[Array, ""]]:
        starting = ~state.lanes.alive.any(0) & (state.episode < goal)
        lanes = self._started(state.lanes, starting, state.episode)
        under_way = lanes.alive.any(0)
        lanes, ticks = self._walked(lanes, ticks_left)
        ended = under_way & ~lanes.alive.any(0)

        episodes = self.job.trial.episodes
        scores = Cells(state.scores, jnp.where(ended, state.episode, episodes.count)).set(lanes.tally.running)
        lanes = lanes._replace(tally=lanes.tally.restarted(episodes, ended))
        if "end_episode" in self.job.caller.hooks:
            lanes = self._called("end_episode", lanes, ended)
        state = state._replace(lanes=lanes, episode=state.episode + ended.astype(jnp.int32), scores=scores)
        return state, ticks_left - jnp.maximum(ticks, _TICKS_IN_A_ROUND)

    def _started(self, lanes: Lanes, starting: Bool[Array, " L"], episode: Int[Array, " L"]) -> Lanes:
        first = self.job.trial.episodes.first_states(self.seeds[STARTS], self.run, lanes.clock, like=lanes.place)
        lanes = lanes._replace(place=where_lanes(starting[None], first, lanes.place), alive=lanes.alive | starting)
        if "start_episode" in self.job.caller.hooks:
            lanes = self._called("start_episode", lanes, starting, self._keys(EPISODE_KEYS, episode))
        return lanes

    def _walked(self, lanes: Lanes, most: Int[Array, ""]) -> tuple[Lanes, Int[Array, ""]]:
        """Tick until enough episodes have ended to be worth a new round, and count the ticks."""
        # A hook may plan a whole episode, and runs in every lane, so with hooks more lanes are waited for.
        eighths_left = 1 if self.job.caller.hooks else 6
        enough = lanes.alive.any(0).sum() * eighths_left // 8
        # On an accelerator each test of a loop is a round trip to the host, so it tests less often.
        stride = 1 if on_cpu() else _TICKS_IN_A_ROUND
        in_step = stride == 1 and not self.job.shapes.can_end

        def goes_on(carry: tuple[Lanes, Array]) -> Bool[Array, ""]:
            lanes, ticks = carry
            return (ticks < most) & (lanes.alive[0, 0] if in_step else lanes.alive.any(0).sum() > enough)

        def go_on(carry: tuple[Lanes, Array]) -> tuple[Lanes, Array]:
            lanes, ticks = carry
            if stride == 1:
                return self._tick(lanes, in_step), ticks + 1
            return jax.lax.fori_loop(0, stride, lambda _, lanes: self._tick(lanes, in_step), lanes), ticks + stride

        return jax.lax.while_loop(goes_on, go_on, (lanes, jnp.int32(0)))

    def _tick(self, lanes: Lanes, in_step: bool) -> Lanes:
        """One turn of each agent. With `in_step`, all of them are known to be in an episode."""
        episodes = self.job.trial.episodes
        under_way = lanes.alive.any(0)

        def turn(lanes: Lanes, own: tuple[PyTree, Array]) -> tuple[Lanes, tuple[PyTree, Array]]:
            lanes, own = self._turn(lanes, *own, in_step)
            return lanes._replace(clock=lanes.clock + under_way.astype(jnp.uint32)), own

        lanes, (place, alive) = jax.lax.scan(turn, lanes, (lanes.place, lanes.alive), unroll=episodes.agents == 1)
        tally = lanes.tally.ticked(episodes, under_way)
        return lanes._replace(place=place, alive=alive & (tally.tick < episodes.length), tally=tally)

    def _turn(
        self, lanes: Lanes, place: PyTree, alive: Bool[Array, " L"], in_step: bool
    ) -> tuple[Lanes, tuple[PyTree, Bool[Array, " L"]]]:
        """One agent's turn in each lane, and its next place. If its episode has ended, it lets the turn pass."""
        episodes = self.job.trial.episodes
        words, noise = hashing.noise(self.seeds[STEPS], self.run, lanes.clock, 1, episodes.model.draws)
        observation = episodes.observe(place)
        action = self._actions(lanes, observation, words[0])
        slip = self._check_observation(lanes.slip, observation, alive)
        slip, action = self._check_action(slip, place, observation, action, alive)

        step, is_flag = episodes.step(place, action, noise)
        done = jnp.zeros_like(alive) if step.done is None else step.done
        # Nothing is learnt of the state in which an episode ends, and it may be one that nobody can act in.
        goes_on = alive & ~done
        after = jax.tree.map(lambda new, old: new.astype(old.dtype), step.state, place)
        next_observation = episodes.observe(after)
        if is_flag is not None:
            slip = slip.noting("flag", alive & ~is_flag)
        slip = slip.noting("reward", alive & ~jnp.isfinite(step.reward))
        slip = self._check_observation(slip, next_observation, goes_on)

        tally = lanes.tally.added(episodes.gains(lanes.tally, observation, action, step.reward), alive)
        sample = observation, action, episodes.objective.sign * step.reward, next_observation, done
        lanes = lanes._replace(tally=tally, slip=slip)
        lanes = self._called("update", lanes, None if in_step else alive, *sample, step=tally.tick)
        return lanes, (after if in_step else where_lanes(goes_on, after, place), goes_on)

    def _check_observation(self, slip: Slip, observation: PyTree, counts: Bool[Array, " L"]) -> Slip:
        trial = self.job.trial
        if trial.problem.num_states is None or trial.mdp is not None:
            return slip
        return slip.noting("observation", counts & ~in_range(observation, trial.problem.num_states), observation)

    def _check_action(
        self, slip: Slip, place: PyTree, observation: PyTree, action: PyTree, counts: Bool[Array, " L"]
    ) -> tuple[Slip, PyTree]:
        """Also gives the action as the model and `update` take it."""
        trial = self.job.trial
        num_actions = trial.problem.num_actions
        if num_actions is None:
            slip = slip.noting("nan action", counts & jax.vmap(has_nan)(jax.tree.leaves(action)))
        else:
            slip = slip.noting("range", counts & ~in_range(action, num_actions), action)
            action = action.astype(jnp.int32)
        allowed = jax.vmap(trial.episodes.model.allows)(place, action)
        if allowed is not None:
            slip = slip.noting("allowed", counts & ~allowed)
        if trial.mdp is not None and trial.mdp.mask is not None:
            row = observation.astype(jnp.int32) * trial.mdp.num_actions + action
            slip = slip.noting("allowed", counts & ~take(trial.mdp.mask, row))
        return slip, action
