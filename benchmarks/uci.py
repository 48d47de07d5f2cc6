"""The default policy on the three UCI sets over ten seeds, beside a constant rate.

    python -m benchmarks.uci

The reference is warm-up + cosine tuned on validation loss, as in `benchmarks.quality`.
"""

import tempfile
from pathlib import Path

from benchmarks.quality import runner, scoring
from benchmarks.quality.store import Store
from benchmarks.quality.workloads import WORKLOADS
from keras_qlr.tasks.uci import UCI_NAMES

METHODS = ("constant", "default")

with tempfile.TemporaryDirectory() as folder:
    store = Store(Path(folder))
    plan = runner.Plan(("grid", *METHODS), range(10), starts=(0.01, 1.0, 100.0))
    runner.run([WORKLOADS[name] for name in UCI_NAMES], plan, store)
    for method in METHODS:
        runs = scoring.with_ratios(store.read(method), store.read("grid"))
        print(f"\n{method}: loss ratio {scoring.geometric_mean(runs['last']):.3f}")
        print(scoring.cells(runs).unstack().rename(columns=lambda m: f"Adam {m / 1000:g}").round(3))
