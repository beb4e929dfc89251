"""The `pacjax` command's arguments. Nothing here imports JAX, so that help and mistakes answer at once."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

BOUNDS = {
    "betting": "Betting",
    "bernstein": "EmpiricalBernstein",
    "hoeffding": "Hoeffding",
    "catoni": "Catoni",
    "median": "MedianOfMeans",
}
METHODS = {"exact": "Exact", "score": "ScoreFunction", "cross-entropy": "CrossEntropy"}


def count(text: str) -> int:
    """A positive whole number, which may be written as 1e5 or 100_000."""
    value = float(text)
    if not (value.is_integer() and value >= 1):
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(value)


def output(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".csv", ".json", ".npz"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .pdf, .svg, .csv, .json or .npz")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    return path


def parser() -> argparse.ArgumentParser:
    every = argparse.ArgumentParser(add_help=False)
    every.add_argument(
        "model", help="a .POMDP, .mdp or .dpomdp file, a built-in domain such as tiger, or a Gymnasium id"
    )
    every.add_argument("--discount", type=float, help="default: the domain's own, or 0.99 for Gymnasium")
    every.add_argument("--seed", type=int, default=0, help="default: 0")
    every.add_argument(
        "--out",
        type=output,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="pictures (.png, .pdf, .svg), tables (.csv, .json) and whole results (.npz) to write; default: "
        "COMMAND.png and COMMAND.csv, and COMMAND.npz for a chosen policy, numbered if those exist",
    )
    every.add_argument("--checkpoint", type=Path, metavar="FOLDER", help="save progress here, and resume from it")

    batch = argparse.ArgumentParser(add_help=False)
    batch.add_argument("--policies", type=count, default=100, help="how many random policies (default: 100)")
    batch.add_argument(
        "--policy", help="in place of those: a .npz, .pg, .alpha or .policy file, 'optimal' or 'uniform'"
    )
    batch.add_argument("--start-node", type=int, help="run a .pg file as it stands, from this node")
    batch.add_argument("--nodes", type=count, help="draw controllers of this size, not memoryless policies")
    batch.add_argument("--deterministic", action="store_true", help="draw deterministic policies")
    batch.add_argument("--horizon", type=count, help="steps; default: enough to make the rest negligible")
    batch.add_argument(
        "--sampler",
        choices=["action", "chain"],
        default="action",
        help="draw the action and then the successor (default), or use one uniform on the induced chain",
    )

    sure = argparse.ArgumentParser(add_help=False)
    sure.add_argument("--delta", type=float, default=0.05, help="the chance that the claim is false (default: 0.05)")

    about = "Simulate, certify and search for policies, or explore an MDP."
    top = argparse.ArgumentParser(prog="pacjax", description=about)
    commands = top.add_subparsers(dest="command", required=True)

    about = "the largest estimation error over the policies, against the sample size"
    curve = commands.add_parser("curve", parents=[every, batch], help=about, description=about)
    sizes = [256, 512, 1024, 2048, 4096]
    curve.add_argument("--sizes", type=count, nargs="+", default=sizes, metavar="N", help="default: 256 to 4096")
    curve.add_argument("--repetitions", type=count, default=12, help="default: 12")
    curve.add_argument("--noise", choices=["common", "independent", "both"], default="common", help="default: common")

    about = "each policy's estimated and exact value"
    evaluate = commands.add_parser("evaluate", parents=[every, batch], help=about, description=about)
    evaluate.add_argument("-n", "--n", type=count, default=10_000, help="scenarios (default: 10000)")

    about = "intervals that hold every policy's value at once"
    certify = commands.add_parser("certify", parents=[every, batch, sure], help=about, description=about)
    size = certify.add_mutually_exclusive_group()
    size.add_argument("-n", "--n", type=count, help="scenarios (default: 10000)")
    size.add_argument("--epsilon", type=float, help="sample until every limit is within this of its estimate")
    certify.add_argument("--baseline", metavar="POLICY", help="certify differences from this one, named like --policy")
    certify.add_argument("--method", choices=list(BOUNDS), help="default: betting, or catoni for unbounded rewards")

    about = "a policy within epsilon of the best, by racing"
    select = commands.add_parser("select", parents=[every, batch, sure], help=about, description=about)
    select.add_argument("--epsilon", type=float, default=0.1, help="default: 0.1")

    about = "search for a good policy, certify it and save it"
    search = commands.add_parser("search", parents=[every, sure], help=about, description=about)
    search.add_argument("--policy", help="where to start, named as for evaluate; default: a random policy")
    search.add_argument("--nodes", type=count, help="the size of a controller (default: 8 if the state is hidden)")
    search.add_argument("--method", choices=list(METHODS), help="default: exact where possible")
    search.add_argument("--restarts", type=count, help="default: the method's own")
    search.add_argument("--steps", type=count, help="default: the method's own")
    search.add_argument("-n", "--n", type=count, help="scenarios in each step; default: the method's own")
    search.add_argument("--horizon", type=count, help="steps; default: those with 99.9%% of the discount's weight")
    search.add_argument("--fixed", action="store_true", help="train on one fixed set of scenarios")
    search.add_argument("--held-out", type=count, default=10_000, help="scenarios to certify on (default: 10000)")
    search.set_defaults(policies=1, start_node=None, deterministic=False)

    about = "learning curves of an agent that explores the model from scratch"
    explore = commands.add_parser("explore", parents=[every], help=about, description=about)
    kinds = ["median", "average", "rmax", "mbie", "random"]
    explore.add_argument("--agent", choices=kinds, nargs="+", default=["median"], help="default: median")
    explore.add_argument("--k", type=count, default=105, help="samples for each state and action (default: 105)")
    explore.add_argument("--k-m", type=count, default=21, help="blocks of Median-PAC (default: 21)")
    explore.add_argument("--q-max", type=float, help="default: the largest mean reward of an outcome / (1 - discount)")
    explore.add_argument("--epsilon-a", type=float, help="tolerance of value iteration (default: q_max / 500,000)")
    explore.add_argument("--epsilon-b", type=float, help="size of the bonus (default: q_max / 100)")
    explore.add_argument("--fresh", action="store_true", help="use doubling batches, and do not accumulate samples")
    explore.add_argument("--episodes", type=count, default=40, help="default: 40")
    explore.add_argument("--episode-length", type=count, default=1000, help="default: 1000")
    explore.add_argument("--runs", type=count, default=100, help="default: 100")
    explore.add_argument("--agents", type=count, default=1, help="concurrent agents sharing a learner (default: 1)")
    explore.add_argument("--delay", type=int, default=0, help="further steps between updates (default: 0)")
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        from pacjax._cli import commands

        commands.run(options)
    except BrokenPipeError:
        return 141
    except (ValueError, TypeError, ImportError, OSError) as error:
        print(f"pacjax: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
