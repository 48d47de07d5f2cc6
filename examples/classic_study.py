"""The classic study: learned rate control against momentum, Delta-Bar-Delta, SuperSAB and RPROP.

    KERAS_BACKEND=jax python examples/classic_study.py

Every split learns its own policies, so no policy has seen the rows that it is tested on.
"""

import argparse
import shlex
import sys
from functools import partial
from pathlib import Path

import pandas as pd

from classic import report, runs
from common import uci_sets
from keras_qlr.jobs.workers import open_executor
from keras_qlr.reports.summary import explain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3, help="of learning, for each policy")
    parser.add_argument("--sets", nargs="+", default=[name for name, _ in uci_sets()])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("classic-study"), help="a folder")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    jobs = [(name, seed) for name in args.sets for seed in range(args.splits)]
    names, seeds = zip(*jobs, strict=True)
    with open_executor(args.workers) as executor:
        run = executor.map if executor else map
        learn = partial(runs.learn, epochs=args.epochs, rounds=args.rounds)
        learned = dict(zip(jobs, run(learn, names, seeds), strict=True))
        for name in args.sets:
            policy = learned[name, 0]
            policy.provenance["command"] = shlex.join(
                ["python", "examples/classic_study.py", *sys.argv[1:]]
            )
            policy.save(args.out / f"{name}.json")
            print(f"## The first split's policy for {name}\n\n{explain(policy)}\n", flush=True)
        policies = [{name: learned[name, seed] for name in args.sets} for seed in seeds]
        results = pd.concat(
            run(partial(runs.train, epochs=args.epochs), names, seeds, policies), ignore_index=True
        )
    print(report.tables(results))
    report.draw(results, args.out / "classic-study.png")


if __name__ == "__main__":
    main()
