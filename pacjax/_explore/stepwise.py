"""The compiled programs behind an optimistic agent's methods, each on a learner of one lane."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pacjax._base.checks import Fault
from pacjax._base.compiling import compiled
from pacjax._explore import transitions
from pacjax._explore.learner import Learner, Sample
from pacjax._explore.protocol import word_of

T = TypeVar("T")

NO_ACTION = -1
"""What `act` gives for an observation that is at fault."""


def _on_learner(*static_argnums: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compile a function of a learner. A table holds no user's code to watch, so it gets `jit`'s quicker calls."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.partial(jax.jit, static_argnums=static_argnums)
        def plain(*arguments: PyTree) -> T:
            with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
                return function(*arguments)

        watched = compiled(function)

        def run(learner: Learner, *arguments: PyTree) -> T:
            return (watched if learner.space.calls_users_code else plain)(learner, *arguments)

        return run

    return decorate


def _with_lane(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[None], tree)


@_on_learner()
def observation_faults(learner: Learner, observation: PyTree) -> list[Fault]:
    observations = _with_lane(observation)
    learner.space.check_layout(observations)
    return learner.space.faults_at(learner, observations)


@_on_learner()
def act(learner: Learner, observation: PyTree, key: PRNGKeyArray, step: Int[Array, ""] | None) -> Int[Array, ""]:
    is_faulty = jnp.stack([fault.found for fault in observation_faults(learner, observation)]).any()
    action = learner.choose(_with_lane(observation), _with_lane(step), word_of(key))[0]
    return jnp.where(is_faulty, NO_ACTION, action)


def _learn(learner: Learner, samples: Sample, settles: bool) -> Learner:
    samples = transitions.as_batch(samples)
    learner.space.check_layout(samples.observation)
    learner.space.check_layout(samples.next_observation)

    def take_in(learner: Learner, sample: Sample) -> tuple[Learner, None]:
        return learner.record(_with_lane(sample), valid=jnp.ones(1, bool)).commit(), None

    learner, _ = jax.lax.scan(take_in, learner, samples)
    return learner.settle() if settles else learner


fit = _on_learner(2)(_learn)


@_on_learner(2)
def update(learner: Learner, sample: Sample, settles: bool) -> Learner:
    return _learn(learner, _with_lane(sample), settles)


@_on_learner()
def plan(learner: Learner) -> Learner:
    return learner.settle()


@_on_learner()
def backup(learner: Learner, q: Float[Array, "..."] | None) -> Float[Array, "..."]:
    if q is not None:
        wanted = learner.space.table(learner.q).shape[1:]
        if q.shape != wanted:
            raise ValueError(f"q must have shape {wanted}, not {q.shape}.")
        by_cell = q.T.reshape(-1, 1)
        learner = replace(learner, q=jnp.where(learner.space.exists[:, None], by_cell, -jnp.inf))
    return learner.space.table(learner.backup())[0]
