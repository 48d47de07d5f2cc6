"""Learn a learning-rate policy from real training runs, and write it as JSON.

Without --data it learns on the built-in task mix. With --data it starts from the shipped policy
and adapts it. An interrupted job resumes when the same command is run again.
"""

import argparse
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from keras_qlr.jobs.interrupts import interruptible
from keras_qlr.jobs.options import DEFAULT_MINUTES, JobOptions
from keras_qlr.jobs.workers import open_executor
from keras_qlr.storage.files import check_writable

_PROGRAM = "python -m keras_qlr.learn"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_PROGRAM, description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the policy file to write")
    add("--method", choices=["q", "ce"], default="q", help="a Q-table (default), or rules")
    add("--minutes", type=float, help=f"stop after about this long (default {DEFAULT_MINUTES:g})")
    add("--rounds", type=int, help="stop after this many rounds; with --seed, repeatable")
    add("--seed", type=int, default=JobOptions.seed)
    add("--loss-only", action="store_true", help="learn a table that sees losses, not weights")
    add("--real-blocks", action="store_true", help="add real checkpoints to the mix; downloads")
    add("--trace-decay", type=float, default=JobOptions.trace_decay, help="lambda; 0 is one-step")
    add("--plot", type=Path, metavar="FILE", help="draw the learning curve")

    add = parser.add_argument_group("your own data").add_argument
    add(
        "--data",
        nargs="+",
        action="extend",
        help="tables, .npz files, or pima, breast-cancer, ionosphere",
    )
    add("--target", metavar="COLUMN", help="the column to predict")
    add("--model", type=Path, help="a compiled .keras model (default: a spread of MLPs)")
    add("--task", choices=["classification", "regression"], help="default: told from the target")
    add("--decimal", choices=[".", ","], help="the tables' decimal mark, where it is ambiguous")
    add("--encoding", default="utf-8-sig", help="the tables' text encoding (default UTF-8)")
    add("--epochs", type=int, help="the length of your runs (default: 5 to 60 epochs)")
    add("--batch-size", type=int, default=32)
    add("--patience", type=int, help="that of your EarlyStopping on the validation loss")

    add = parser.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, default=1, help="local processes")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler on a trusted network")
    return parser


@contextmanager
def _compiled_once() -> Iterator[None]:
    """Have JAX keep the mix's compiled networks on disk, for all rounds and local workers."""
    with tempfile.TemporaryDirectory() as folder:
        wanted = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        added = {name: value for name, value in wanted.items() if name not in os.environ}
        os.environ.update(added)
        try:
            yield
        finally:
            for name in added:
                del os.environ[name]


def _learn(args: argparse.Namespace, command: str) -> None:
    options = JobOptions(
        args.method, args.rounds, args.minutes, args.seed, args.loss_only, args.trace_decay
    )
    for option in ("workers", "patience"):
        if (value := getattr(args, option)) is not None and value < 1:
            raise ValueError(f"--{option} must be at least 1, got {value}")
    for option in ("target", "model", "task", "decimal", "epochs", "patience"):
        if getattr(args, option) is not None and not args.data:
            raise ValueError(f"--{option} needs --data")
    if args.real_blocks and args.data:
        raise ValueError("--real-blocks adds to the built-in mix, which --data replaces")
    check_writable(args.out)
    if args.plot:
        from keras_qlr.reports import plots

        plots.check_picture_path(args.plot)

    # Imports wait until they are needed: bad input is reported before a backend loads.
    from keras_qlr.data_files.datasets import read_dataset

    datasets = [
        read_dataset(name, args.target, args.task, args.decimal, args.encoding)
        for name in args.data or ()
    ]
    inputs = [Path(name).resolve() for name in (*(args.data or ()), args.model or "")]
    if args.out.resolve() in inputs:
        raise ValueError(f"--out would overwrite the input {args.out}")
    for dataset in datasets:
        print(dataset)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from keras_qlr.jobs.learning_job import LearningJob
    from keras_qlr.observation.patience import Patience
    from keras_qlr.tasks.mix import Mix
    from keras_qlr.tasks.user_tasks import UserTasks, model_loader

    build = model_loader(args.model) if args.model else None
    mix = Mix(real_blocks=args.real_blocks)
    runs = (args.epochs, args.batch_size, args.patience and Patience(args.patience))
    source = UserTasks(datasets, build, *runs) if datasets else mix
    with open_executor(args.workers, args.scheduler) as executor:
        policy = LearningJob(
            source, options, bool(datasets), args.out, executor, command=command
        ).run()
    print(f"Wrote {args.out}.")
    if args.plot:
        plots.save(plots.plot_learning(policy), args.plot)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = _parser().parse_args(argv)
    try:
        with interruptible(), nullcontext() if args.data else _compiled_once():
            _learn(args, f"{_PROGRAM} {shlex.join(argv)}")
    except (ValueError, OSError, ImportError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        kept = Path(f"{args.out}.checkpoint").exists()
        resume = f"{args.out} holds the best policy so far; the same command resumes."
        print("Interrupted.", resume if kept else "No round had ended.", file=sys.stderr)
        return 130
    return 0
