"""The arguments of each command. Nothing here imports JAX."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from functools import partial
from pathlib import Path

from pacjax._cli.references import reference

BOUNDS = {
    "betting": "Betting",
    "bernstein": "EmpiricalBernstein",
    "hoeffding": "Hoeffding",
    "catoni": "Catoni",
    "median": "MedianOfMeans",
    "normal": "Normal",
}
"""The class in `pacjax.bounds` for each choice of `--bound`."""
METHODS = {"annealed": "Annealed", "exact": "Exact", "score": "ScoreFunction", "cross-entropy": "CrossEntropy"}
"""The class in `pacjax.methods` for each choice of `search --method`."""
AGENTS = "median", "average", "rmax", "mbie", "random"
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " "}

WHOLE_RESULT = ".npz"
VECTORS = ".alpha"
TABLES = ".csv", ".json"
PICTURES = ".png", ".pdf", ".svg"

_MEASURE = 'a metric, "sold/demand", "quantile(0.95, wait)", "cvar(0.95)" or FILE.py:NAME'
_SOBOL = "use scrambled Sobol' points, for less variance"


def count(text: str) -> int:
    """A positive whole number, which may be written as 1e5 or 100_000."""
    value = float(text)
    if not (value.is_integer() and value >= 1):
        raise ArgumentTypeError(f"{text} is not a positive whole number")
    return int(value)


def count_or_file(text: str) -> int | str:
    return text if reference(text) else count(text)


def limit(text: str) -> int | None:
    return None if text.lower() == "none" else count(text)


def output(text: str, suffixes: tuple[str, ...]) -> Path:
    path = Path(text)
    if path.suffix.lower() not in suffixes:
        raise ArgumentTypeError(f"{text} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"the folder {path.parent} does not exist")
    return path


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="pacjax", description="Simulate, certify, search for or solve for policies.")
    commands = top.add_subparsers(dest="command", required=True)
    for name, about, add_arguments in [
        ("curve", "the largest estimation error over the policies, against the sample size", _curve),
        ("evaluate", "each policy's estimated and exact value", _evaluate),
        ("certify", "intervals that hold every policy's value at once", _certify),
        ("select", "a policy within epsilon of the best, by racing", _select),
        ("search", "search for a good policy, certify it and save it", _search),
        ("solve", "an optimal policy; for a POMDP, a policy with bounds on the optimum", _solve),
        ("explore", "learning curves of an agent that explores the model from scratch", _explore),
    ]:
        command = commands.add_parser(name, help=about, description=about)
        _model_and_files(command, own_suffixes=(VECTORS,) if name == "solve" else ())
        add_arguments(command)
    return top


# Arguments that commands share


def _model_and_files(command: ArgumentParser, own_suffixes: tuple[str, ...]) -> None:
    add = command.add_argument
    add(
        "model",
        help="FILE.py:NAME for your own; a .POMDP, .mdp or .dpomdp file, gzipped or not; a built-in domain such as "
        "tiger; a Gymnasium id",
    )
    add("--discount", type=float, help="default: the model's own, or 0.99 for Gymnasium")
    add(
        "--time-limit",
        type=limit,
        default=SUPPRESS,  # Absent unless it is given, since None is one of its values.
        metavar="STEPS",
        help="the most steps of an episode, or 'none' for the endless model; default: the model's own",
    )
    add("--window", type=count, metavar="STEPS", help="count the mean reward a step over this many steps")
    add("--warm-up", type=int, default=0, metavar="STEPS", help="steps before the window (default: 0)")
    add("--seed", type=int, default=0, help="any integer (default: 0)")
    add(
        "--out",
        type=partial(output, suffixes=(*PICTURES, *TABLES, WHOLE_RESULT, *own_suffixes)),
        nargs="+",
        action="extend",
        metavar="FILE",
        help="pictures (.png, .pdf, .svg), tables (.csv, .json) and whole results (.npz) to write; default: "
        "COMMAND.png and COMMAND.csv, and COMMAND.npz for a chosen policy, numbered if those exist",
    )
    add("--checkpoint", type=Path, metavar="FOLDER", help="save progress here, and resume from it")


def _rules(command: ArgumentParser) -> None:
    command.add_argument(
        "--rules", metavar="FILE.py:NAME", help="your own policies; default: `rules` in the model's file, if it has any"
    )


def _policies(command: ArgumentParser) -> None:
    _rules(command)
    add = command.add_argument
    add("--policies", type=count_or_file, help="how many random policies (default: 100)")
    add("--policy", help="in place of those: a .npz, .pg, .alpha or .policy file, 'optimal' or 'uniform'")
    add("--start-node", type=int, help="run a .pg file as it stands, from this node")
    add("--nodes", type=count, help="draw controllers of this size, not memoryless policies")
    add("--deterministic", action="store_true", help="draw deterministic policies")
    add("--horizon", type=count, help="steps; default: the time limit, or enough to make the rest negligible")
    add(
        "--sampler",
        choices=["action", "chain"],
        default="action",
        help="draw the action and then the successor (default), or use one uniform on the induced chain",
    )


def _delta(command: ArgumentParser) -> None:
    command.add_argument("--delta", type=float, default=0.05, help="the chance that the claim is false (default: 0.05)")


def _bound(command: ArgumentParser, *flags: str) -> None:
    about = "default: betting, or catoni for unbounded rewards; normal is approximate, and needs no range"
    command.add_argument(*flags, dest="bound", choices=list(BOUNDS), type=str.lower, help=about)


def _scenarios(command: ArgumentParser) -> None:
    source = command.add_mutually_exclusive_group()
    source.add_argument("--sobol", action="store_true", help=_SOBOL)
    source.add_argument("--recorded", metavar="DATA", help="replay a .npy or .csv file with a row for each scenario")
    source.add_argument("--bootstrap", metavar="DATA", help="resample one long series, with a row for each step")
    command.add_argument("--block", type=count, metavar="STEPS", help="the length of the bootstrap's blocks")
    command.add_argument("--period", type=count, metavar="STEPS", help="the length of a season in that series")
    command.add_argument("--header", choices=["yes", "no"], help="whether a table's first row names its columns")
    command.add_argument("--delimiter", choices=list(DELIMITERS), help="what parts a table's cells")


def _aim(command: ArgumentParser) -> None:
    aim = command.add_mutually_exclusive_group()
    aim.add_argument("--minimize", metavar="MEASURE", help=_MEASURE)
    aim.add_argument("--maximize", metavar="MEASURE", help="likewise; default: the model's own objective")
    command.add_argument(
        "--subject-to",
        nargs="+",
        action="extend",
        metavar="CONSTRAINT",
        help='such as "sold/demand>=0.97", with "+-0.002" after it for a tolerance, or FILE.py:NAME; '
        "the exit status is 3 if no policy is found to meet them",
    )


# Each command's own


def _curve(command: ArgumentParser) -> None:
    _policies(command)
    add = command.add_argument
    add(
        "--sizes", type=count, nargs="+", default=[256, 512, 1024, 2048, 4096], metavar="N", help="default: 256 to 4096"
    )
    add("--repetitions", type=count, default=12, help="default: 12")
    add("--noise", choices=["common", "independent", "both"], default="common", help="default: common")
    add("--sobol", action="store_true", help=_SOBOL)


def _evaluate(command: ArgumentParser) -> None:
    _policies(command)
    _scenarios(command)
    add = command.add_argument
    add("-n", "--n", type=count, help="scenarios (default: 10000, or all the records)")
    add("--measure", "--measures", nargs="+", action="extend", metavar="MEASURE", help=f"estimate also {_MEASURE}")
    add("--tradeoff", nargs=2, metavar=("X", "Y"), help="plot one measure against another, with their frontier")


def _certify(command: ArgumentParser) -> None:
    _policies(command)
    _scenarios(command)
    _delta(command)
    _bound(command, "--method", "--bound")
    size = command.add_mutually_exclusive_group()
    size.add_argument("-n", "--n", type=count, help="scenarios (default: 10000, or all the records)")
    size.add_argument("--epsilon", type=float, help="sample until every limit is within this of its estimate")
    command.add_argument("--baseline", metavar="POLICY", help="certify differences from this one, named like --policy")
    command.add_argument("--measure", help=f"in place of the mean return, {_MEASURE}")


def _select(command: ArgumentParser) -> None:
    _policies(command)
    _scenarios(command)
    _aim(command)
    _delta(command)
    _bound(command, "--method", "--bound")
    add = command.add_argument
    add("--epsilon", type=float, help="how much worse than the best the winner may be (default: 0.1)")
    add("--budget", type=count, metavar="N", help="spend at most this many replications, and report the gap shown")


def _search(command: ArgumentParser) -> None:
    _rules(command)
    _scenarios(command)
    _aim(command)
    _delta(command)
    _bound(command, "--bound")
    add = command.add_argument
    add("--policy", help="where to start, named as for evaluate; default: the rules, or a random policy")
    add("--nodes", type=count, help="the size of a controller (default: 8 if the state is hidden, 3 in a game)")
    add("--method", choices=list(METHODS), help="default: annealed or exact where the model has tables")
    add("--restarts", type=count, help="default: the method's own")
    add("--steps", type=count, help="default: the method's own")
    add("-n", "--n", type=count, help="scenarios in each step; default: the method's own")
    add("--horizon", type=count, help="steps; default: the time limit, or those with 99.9%% of the discount's weight")
    add("--fixed", action="store_true", help="train on one fixed set of scenarios")
    add("--held-out", type=count, help="scenarios to certify on (default: 10000, or more with a measure or constraint)")
    command.set_defaults(policies=None, start_node=None, deterministic=False)


def _solve(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--horizon", type=count, help="count only this many steps; default: all, up to any time limit")
    add("--average", action="store_true", help="for an MDP, optimise the mean reward a step in the long run")
    add("--gap", type=float, help="for a POMDP, stop when the bounds are this close (default: 0.001)")
    add("--seconds", type=float, help="for a POMDP, stop after this long (default: 30); Ctrl-C keeps the best so far")
    add("--rounds", type=count, help="for a POMDP, stop after this many rounds, which gives the same result every time")
    command.epilog = "--out FILE.alpha writes a POMDP's policy as pomdp-solve does."


def _explore(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--agent", choices=AGENTS, nargs="+", default=["median"], help="default: median")
    add("--k", type=count, default=105, help="samples for each state and action (default: 105)")
    add("--k-m", type=count, default=21, help="blocks of Median-PAC (default: 21)")
    add(
        "--q-max",
        type=float,
        help="default: the largest mean reward of an outcome / (1 - discount), or times the steps",
    )
    add("--epsilon-a", type=float, help="tolerance of value iteration (default: q_max / 500,000)")
    add("--epsilon-b", type=float, help="size of the bonus (default: q_max / 100)")
    add("--fresh", action="store_true", help="use doubling batches, and do not accumulate samples")
    add("--episodes", type=count, default=40, help="default: 40")
    add("--episode-length", type=count, help="default: 1000, or more if the discount needs it, up to the time limit")
    add("--runs", type=count, default=100, help="default: 100")
    add("--agents", type=count, default=1, help="concurrent agents sharing a learner (default: 1)")
    add("--delay", type=int, default=0, help="further steps between updates (default: 0)")
