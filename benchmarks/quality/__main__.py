"""The command line: parse, call, print."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import protocol
from .store import CACHED_RESULTS, Store


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quality", description="The held-out benchmark of keras_qlr."
    )
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", help="make the runs that the results folder lacks")
    run.set_defaults(command=_run)
    run.add_argument(
        "--methods",
        nargs="+",
        choices=(*protocol.PEERS, *protocol.OURS),
        help="default: all that the backend can run; grid is the reference, cosine and recipe",
    )
    run.add_argument("--workloads", nargs="+", metavar="NAME", help="default: all")
    run.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="default: 0 1 2")
    run.add_argument(
        "--starts",
        nargs="+",
        type=float,
        choices=protocol.STARTS,
        help="multiples of the optimizer's default rate; default: all",
    )
    run.add_argument("--force", action="store_true", help="redo the selected runs of --methods")
    run.add_argument("--workers", type=int, default=1, help="processes to spread workloads over")
    run.add_argument(
        "--small",
        action="store_true",
        help="run and score a version for CI, in a temporary folder unless --results is given",
    )

    score = commands.add_parser("score", help="print the tables as Markdown")
    score.set_defaults(command=_score)

    plot = commands.add_parser("plot", help="draw loss ratio against starting rate")
    plot.set_defaults(command=_plot)
    plot.add_argument("--out", type=Path, default=Path("loss-ratio.png"), help="the PNG to write")

    for command in (run, score, plot):
        command.add_argument("--results", type=Path, metavar="DIR", help="default: the cached ones")

    calibrate = commands.add_parser(
        "calibrate", help="choose the recipe's rate and GreedyLR's settings on the learning tasks"
    )
    calibrate.set_defaults(command=_calibrate)
    calibrate.add_argument("--tasks", type=int, default=48, help="how many learning tasks to use")
    return parser


def _store(args: argparse.Namespace) -> Store:
    return Store(args.results or CACHED_RESULTS)


def _run(args: argparse.Namespace) -> None:
    if args.force and not args.methods:
        raise ValueError("--force needs --methods, so that the peers are not redone by accident.")
    if not args.small:
        _make_runs(args)
        return
    args.methods = args.methods or protocol.SMALL_METHODS
    args.workloads = args.workloads or protocol.SMALL_WORKLOADS
    args.seeds = args.seeds or protocol.SMALL_SEEDS
    args.starts = args.starts or protocol.SMALL_STARTS
    with tempfile.TemporaryDirectory() as scratch:
        args.results = args.results or Path(scratch)
        _make_runs(args)
        _score(args)


def _make_runs(args: argparse.Namespace) -> None:
    from . import runner
    from .workloads import WORKLOADS

    names = args.workloads or WORKLOADS
    if unknown := set(names) - set(WORKLOADS):
        raise ValueError(f"--workloads takes {', '.join(WORKLOADS)}; got {unknown.pop()}.")
    plan = runner.Plan(
        args.methods or runner.available_methods(),
        args.seeds or protocol.SEEDS,
        args.starts or protocol.STARTS,
    )
    runner.run([WORKLOADS[name] for name in names], plan, _store(args), args.force, args.workers)


def _score(args: argparse.Namespace) -> None:
    from .report import report

    print(report(_store(args)))


def _plot(args: argparse.Namespace) -> None:
    from .plot import save_plot

    save_plot(_store(args), args.out)
    print(f"Wrote {args.out}")


def _calibrate(args: argparse.Namespace) -> None:
    from .calibration import calibrate

    print(calibrate(args.tasks))


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command."""
    args = _parser().parse_args(argv)
    try:
        args.command(args)
    except (ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
