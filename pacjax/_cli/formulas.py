"""Measures and constraints written as text, such as `sold/demand>=0.97`. The text is matched, and never evaluated."""

import re
from decimal import Decimal

from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._measures.means import Mean, Ratio
from pacjax._measures.tails import CVaR, Quantile

_NUMBER = r"[-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?%?"
_METRIC = r"[^/(),<>=≤≥]+?"
_CALL = re.compile(r"(?P<kind>\w+)\s*\((?P<arguments>[^()]*)\)")
_RATIO = re.compile(rf"(?P<numerator>{_METRIC})/(?P<denominator>{_METRIC})")
_CONSTRAINT = re.compile(
    rf"(?P<measure>[^<>=≤≥]+)(?P<relation>>=|<=|≥|≤)\s*(?P<limit>{_NUMBER})"
    rf"(?:\s*(?:\+-|\+/-|±)\s*(?P<tolerance>{_NUMBER}))?"
)
_MEASURES = "late, sold/demand, quantile(0.95, wait) or cvar(0.95)"


def measure_from(text: str) -> AbstractMeasure:
    """A metric's mean, a ratio, or a call with the arguments of `pacjax.measures`. `return` is the return."""
    text = text.strip()
    if re.fullmatch(_METRIC, text):
        return Mean(_metric(text))
    if ratio := _RATIO.fullmatch(text):
        return Ratio(_metric(ratio["numerator"]), _metric(ratio["denominator"]))
    if call := _CALL.fullmatch(text):
        arguments = [argument.strip() for argument in call["arguments"].split(",") if argument.strip()]
        has_level = bool(arguments) and re.fullmatch(_NUMBER, arguments[0]) is not None
        match call["kind"].lower(), arguments:
            case "mean", [] | [_]:
                return Mean(*map(_metric, arguments))
            case "ratio", [numerator, denominator]:
                return Ratio(_metric(numerator), _metric(denominator))
            case "quantile", [level, *metric] if has_level and len(metric) <= 1:
                return Quantile(_number(level), *map(_metric, metric))
            case "cvar", [level, *metric] if has_level and len(metric) <= 1:
                return CVaR(_number(level), *map(_metric, metric))
            case "cvar", [level, metric, tail] if has_level:
                return CVaR(_number(level), _metric(metric), _unquoted(tail))
    raise ValueError(f"Cannot read {text!r} as a measure. Write one such as {_MEASURES}, or FILE.py:NAME.")


def constraint_from(text: str) -> Constraint:
    """A measure, `>=` or `<=`, a limit, and perhaps `+-` and a tolerance."""
    match = _CONSTRAINT.fullmatch(text.strip())
    if match is None:
        raise ValueError(
            f'Cannot read {text!r} as a constraint. Write a measure, >= or <=, and a number: "sold/demand>=0.97". '
            "Keep the quotes, or the shell takes > and < for itself."
        )
    measure = measure_from(match["measure"])
    tolerance = None if match["tolerance"] is None else _number(match["tolerance"])
    limited = measure.at_least if match["relation"] in (">=", "≥") else measure.at_most
    return limited(_number(match["limit"]), tolerance)


def _metric(text: str) -> str | None:
    """In quotes, even `return` is a metric's name."""
    text = text.strip()
    return None if text == "return" else _unquoted(text)


def _unquoted(text: str) -> str:
    return text.strip("'\"")


def _number(text: str) -> float:
    # In decimal, so that 97% is the very float that 0.97 is.
    return float(Decimal(text[:-1]) / 100) if text.endswith("%") else float(text)
