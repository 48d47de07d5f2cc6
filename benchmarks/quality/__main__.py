"""The command line: parse, call, print."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import protocol
from .protocol import GROUPS, METHODS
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
        choices=(*METHODS, "ours", "peers"),
        help="default: all that the backend can run",
    )
    which = run.add_mutually_exclusive_group()
    which.add_argument(
        "--groups",
        nargs="+",
        choices=GROUPS,
        default=("sixteen", "small"),
        help="default: sixteen small. Running ours on a blind group counts as a scoring",
    )
    which.add_argument("--workloads", nargs="+", metavar="NAME")
    run.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="default: 0 1 2")
    run.add_argument("--force", action="store_true", help="redo the selected runs of --methods")
    run.add_argument("--workers", type=int, default=1, help="processes to spread workloads over")
    run.add_argument(
        "--small",
        action="store_true",
        help="run and score a version for CI, in a temporary folder unless --results is given",
    )

    score = commands.add_parser("score", help="print the tables as Markdown")
    score.set_defaults(command=_score)
    for command in (run, score):
        command.add_argument("--results", type=Path, metavar="DIR", help="default: the cached ones")

    write = commands.add_parser("write", help="put the tables and the plot in the README and docs")
    write.set_defaults(command=_write)

    calibrate = commands.add_parser(
        "calibrate", help="choose the recipe's rates and GreedyLR's settings on the learning tasks"
    )
    calibrate.set_defaults(command=_calibrate)
    calibrate.add_argument("--tasks", type=int, default=10, help="for each optimizer")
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
    with tempfile.TemporaryDirectory() as scratch:
        args.results = args.results or Path(scratch)
        _make_runs(args)
        _score(args)


def _make_runs(args: argparse.Namespace) -> None:
    from . import runner
    from .workloads import WORKLOADS

    names = args.workloads or [name for name, w in WORKLOADS.items() if w.group in args.groups]
    if unknown := set(names) - set(WORKLOADS):
        raise ValueError(f"--workloads takes {', '.join(WORKLOADS)}; got {unknown.pop()}.")
    wanted = set(args.methods or ("ours", "peers"))
    sides = (
        m for m in runner.available_methods() if ("ours" if METHODS[m].ours else "peers") in wanted
    )
    plan = runner.Plan(sorted({*sides, *wanted & METHODS.keys()}), args.seeds or protocol.SEEDS)
    runner.run(names, plan, _store(args), args.force, args.workers)


def _score(args: argparse.Namespace) -> None:
    from .report import tables

    print("\n\n".join(f"## {name}\n\n{text}" for name, text in tables(_store(args)).items()))


def _write(args: argparse.Namespace) -> None:
    from .publish import publish

    for path in publish():
        print(f"Wrote {path}")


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
