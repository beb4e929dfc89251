"""The scenarios that a command's arguments ask for."""

from argparse import Namespace

import numpy as np
from jaxtyping import PRNGKeyArray

import pacjax as pj
from pacjax._cli.arguments import DELIMITERS
from pacjax._cli.data import Layout, read_data
from pacjax._cli.inputs import given_horizon
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios

USUAL_SIZE = 10_000
TRAINING_SIZE = 128
"""The scenarios in each step of a search."""
AMPLE_SIZE = 2**24
"""The most scenarios for a sample that grows until it is large enough."""


def special_scenarios(
    options: Namespace, model: AbstractModel, key: PRNGKeyArray, n: int | None, usual: int
) -> Scenarios | None:
    """Records, a bootstrap or Sobol' points; `None` for plain ones. Without `n`, all the records, or `usual` others."""
    if options.bootstrap is None and (options.block or options.period):
        raise ValueError("--block and --period are for --bootstrap.")
    if options.bootstrap is None and options.recorded is None and (options.header or options.delimiter):
        raise ValueError("--header and --delimiter are for --recorded or --bootstrap.")
    if options.recorded is not None:
        return _recorded(options, model, key).like(n=n, horizon=options.horizon)
    if options.bootstrap is not None:
        return _bootstrap(options, model, key, n or usual)
    if options.sobol:
        return pj.Scenarios(key, n or usual, given_horizon(options, model), sobol=True)
    return None


def _recorded(options: Namespace, model: AbstractModel, key: PRNGKeyArray) -> Scenarios:
    array = _read(options.recorded, options)
    entry = model.record_shape or ()
    # With two numbers a step, a table can only be one series. With one, only a single column is.
    if array.ndim == 1 or (array.shape[1:] == entry and entry != (1,)):
        array = _cut(array, options.horizon or model.time_limit, options.recorded)
    return pj.Scenarios.recorded(_fitted(array, entry, leading=2), key=key)


def _cut(series: np.ndarray, steps: int | None, name: str) -> np.ndarray:
    """One series as consecutive records. Without a length for them it is one record."""
    if steps is None or steps >= len(series):
        return series[None]
    count = len(series) // steps
    left = len(series) - count * steps
    print(
        f"Cut {name} into {count:,} records of {steps:,} steps" + (f", leaving out the last {left:,}." if left else ".")
    )
    return series[: count * steps].reshape(count, steps, *series.shape[1:])


def _bootstrap(options: Namespace, model: AbstractModel, key: PRNGKeyArray, n: int) -> Scenarios:
    if options.block is None:
        raise ValueError("--bootstrap needs a --block: more steps than the series and the model remember.")
    series = _fitted(_read(options.bootstrap, options), model.record_shape or (), leading=1)
    horizon = given_horizon(options, model)
    return pj.Scenarios.bootstrap(series, key, n, horizon, block=options.block, period=options.period or 1)


def _read(argument: str, options: Namespace) -> np.ndarray:
    has_header = None if options.header is None else options.header == "yes"
    data = read_data(argument, Layout(has_header, DELIMITERS.get(options.delimiter)))
    print(data.account)
    return data.array


def _fitted(array: np.ndarray, entry: tuple[int, ...], leading: int) -> np.ndarray:
    """A table cannot tell one number a step from a vector of one, so either shape of noise takes it."""
    if np.prod(entry) == 1 and np.prod(array.shape[leading:]) == 1:
        return array.reshape(*array.shape[:leading], *entry)
    return array
