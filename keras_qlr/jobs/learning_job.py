"""A whole learning job: rounds, validation, checkpoints and the final test."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from rich.console import Console
from rich.progress import track

from keras_qlr.jobs import work
from keras_qlr.jobs.checkpoint_migrations import migrate
from keras_qlr.jobs.options import JobOptions
from keras_qlr.jobs.sharing import shared
from keras_qlr.jobs.workers import in_order
from keras_qlr.learning.evidence import plainly_ahead
from keras_qlr.learning.leaderboard import Leaderboard
from keras_qlr.learning.learners import Learner, RuleLearner, TableLearner
from keras_qlr.learning.pools import LOSS_ONLY_START, START
from keras_qlr.learning.rule_search import prune
from keras_qlr.learning.runs import Runs, regrets
from keras_qlr.learning.settings_search import MIX_SPREADS, SettingsSearch, Variations, own_spreads
from keras_qlr.observation.signals import LOSS_SIGNALS, SIGNALS
from keras_qlr.policy.files import from_json, load_policy, shipped_names
from keras_qlr.policy.policies import Policy, RulePolicy
from keras_qlr.storage.checkpoints import read_checkpoint, write_checkpoint
from keras_qlr.storage.files import check_writable
from keras_qlr.tasks.task import Split, TaskSource

__all__ = ["LearningJob"]

# Passes over a source's cycle of tasks. A generation of rules runs six populations on each.
_TASKS = {"practise": 8, "score": 1, "validation": 1, "final": 2, "test": 0.5}
_TIMED_TEST_TASKS = 64  # On one's own data, as many of these as the time that is left allows.
_FIRST_TUNING_ROUND = 2  # From 0. Before it the mix has too few networks to tune settings on.
_ROUND_SHARE = 0.13  # Of the time, for practice on one's own data, so that it has several rounds.
_ROUND_STRIDE = 10**6  # Keeps the rounds' task numbers apart.


@dataclass
class LearningJob:
    """Learns a policy on `source`'s tasks.

    With `out`, each round leaves the best policy so far there and a checkpoint beside it, from
    which the same job resumes. With `from_shipped`, learning starts from a shipped policy which,
    with `only_if_better`, is the result unless the new one beats it on the test tasks.
    """

    source: TaskSource
    options: JobOptions
    from_shipped: bool = False
    out: Path | None = None
    executor: Executor | None = None
    console: Console = field(
        default_factory=lambda: Console(highlight=False, markup=False, soft_wrap=True)
    )
    only_if_better: bool = True
    command: str | None = None

    def run(self) -> Policy:
        with shared(self.executor, self.source) as self._sent_source:
            return self._run()

    def _run(self) -> Policy:
        self.out = self.out and self.out.expanduser()
        options = self.options
        self._stored = self._read_checkpoint()
        start, profile = self._starting_policy(), self.source.profile
        spreads = own_spreads(profile, bool(self.source.patience)) if profile else MIX_SPREADS
        learner: Learner
        if isinstance(start, RulePolicy) and options.method == "ce":
            learner = RuleLearner(start, spreads)
        else:
            signals = LOSS_SIGNALS if options.loss_only else tuple(SIGNALS)
            learner = TableLearner(start, signals, options.trace_decay, spreads)
        leaderboard = Leaderboard(start)
        self._curve: list[dict[str, float]] = []
        self._began = time.monotonic()
        self._resume(learner, leaderboard)

        while len(self._curve) < (options.rounds or math.inf):
            self._deadline = self._round_deadline(0.7, _ROUND_SHARE)
            if self._curve and time.monotonic() > self._time_at(0.6):
                break
            proposals = learner.round(self, np.random.default_rng([options.seed, len(self._curve)]))
            leaderboard.enter(proposals)
            self._deadline = self._round_deadline(0.8, _ROUND_SHARE / 4)
            leaderboard.record(self._scores("validation", leaderboard.policies))
            newest, best = leaderboard.ratio(proposals[-1]), leaderboard.ratio(leaderboard.best)
            self._curve.append({"newest": round(newest, 4), "best": round(best, 4)})
            self.console.print(
                f"round {len(self._curve)}: validation loss ratio to the starting policy "
                f"{newest:.3f}, best so far {best:.3f} ({time.monotonic() - self._began:.0f} s)"
            )
            self._checkpoint(learner, leaderboard)

        if len(leaderboard.policies) > 2 and not self._newest_wins:
            self._deadline = self._time_at(0.83)
            leaderboard.record(self._scores("final", leaderboard.policies))
        policy = self._leader(leaderboard)
        if isinstance(policy, RulePolicy):
            self._deadline = self._time_at(0.88)
            # Some starting rules fire so rarely that only the whole mix would show their worth.
            spared = () if self.from_shipped else START.rules
            policy = prune(
                policy, lambda rivals: self._scores("final", rivals).mean(axis=0), spared=spared
            )
        policy = self._test(policy, start, validated=leaderboard.start_is_beaten)
        if self.out:
            policy.save(self.out)
            self._checkpoint_path.unlink()
        return policy

    @property
    def _newest_wins(self) -> bool:
        """A policy from the mix's first rounds has met few networks. It can lead on the mean, and
        still ruin kinds that it has not met. The newest has learned from those rounds too."""
        return not self.from_shipped

    def _leader(self, leaderboard: Leaderboard) -> Policy:
        return leaderboard.policies[-1] if self._newest_wins else leaderboard.best

    def practise(self, policy: Policy, search: SettingsSearch) -> list[Runs | Variations]:
        # One model has more to gain from its settings than from its table.
        varied, first = (3, 0) if self.from_shipped else (1, _FIRST_TUNING_ROUND)
        tuned = search if len(self._curve) >= first else None
        function = partial(work.practise, policy=policy, search=tuned, varied=varied)
        return self._map(function, "learn", "practise")

    def score(self, policies: Sequence[Policy]) -> np.ndarray:
        scores = self._map(partial(work.score, policies=policies), "learn", "score")
        return regrets(np.array(scores)).mean(axis=0)

    def _scores(self, purpose: str, policies: Sequence[Policy]) -> np.ndarray:
        scores = self._map(partial(work.score, policies=policies), "validation", purpose)
        return regrets(np.array(scores))

    def _map(self, function: Callable[[work.Unit], Any], split: Split, purpose: str) -> list[Any]:
        # The final steps keep to the last round's networks.
        number = len(self._curve) - (purpose in ("final", "test"))
        source = self.source.for_round(number)
        # Late rounds look for smaller gains, which takes more tasks.
        growth = np.clip(len(self._curve) / 4, 1, 4) if purpose in ("practise", "final") else 1
        cycle = max(source.cycle, 5 if purpose == "practise" else 8)  # Even for a single model.
        count = max(round(_TASKS[purpose] * growth * cycle), 8)
        if purpose == "test" and self.from_shipped and not self.options.rounds:
            count = max(count, _TIMED_TEST_TASKS)
        first = len(self._curve) * _ROUND_STRIDE * source.cycle
        # Of more models than a worker keeps compiled, each travels with all its tasks.
        parcels = source.models(split) if source.models(split) > work.MOST_ENGINES else count
        jobs = (
            (self._sent_source, range(first + i, first + count, parcels)) for i in range(parcels)
        )
        each = partial(
            work.each, round_number=number, split=split, seed=self.options.seed, function=function
        )
        parts: Iterable[dict[int, Any]] = in_order(self.executor, each, jobs, self._deadline)
        if self.console.is_terminal:
            parts = track(parts, f"{split} tasks", parcels, console=self.console, transient=True)
        results = {number: result for part in parts for number, result in part.items()}
        return [results[number] for number in sorted(results)]

    def _time_at(self, share: float) -> float:
        return self._began + share * 60 * (self.options.minutes or math.inf)

    def _round_deadline(self, latest: float, share: float) -> float:
        """A round on the mix must meet all its networks, so only `latest` cuts it short."""
        seconds = self._time_at(share) - self._began if self.from_shipped else math.inf
        return min(self._time_at(latest), time.monotonic() + seconds)

    def _starting_policy(self) -> Policy:
        options = self.options
        if self._stored:  # The shipped policies may have changed since.
            return from_json(str(self._stored[1]["contestants"][0]))
        if options.method == "ce":
            return load_policy("rules") if self.from_shipped else START
        if not self.from_shipped:
            return LOSS_ONLY_START if options.loss_only else START
        return load_policy("loss-only" if options.loss_only else "default")

    def _test(self, policy: Policy, start: Policy, validated: bool) -> Policy:
        """Score the result on tasks that neither learning nor choosing saw, and report."""
        rivals = {
            "learned policy": policy,
            "shipped policy" if self.from_shipped else "starting rules": start,
        }
        if "default" in shipped_names() and load_policy("default") != start:
            rivals["shipped default"] = load_policy("default")
        self._deadline = self._time_at(1)
        function = partial(work.score_with_baselines, policies=list(rivals.values()))
        scores = np.array(self._map(function, "test", "test"))
        ratios = dict(zip([*rivals, "constant rate"], np.exp(scores.mean(axis=0)), strict=True))
        self.console.print(f"Loss ratio to tuned warm-up + cosine on {len(scores)} held-out tasks:")
        for name, ratio in ratios.items():
            self.console.print(f"  {name:16} {ratio:.3f}")
        ratios.pop("shipped default", None)  # The file must not depend on what was installed.
        details: dict[str, Any] = {
            "test_tasks": len(scores),
            "test_loss_ratios": {name: round(float(ratio), 4) for name, ratio in ratios.items()},
        }
        # The test tasks share their rows, so they alone could be lucky together.
        clear = validated and plainly_ahead(scores[:, 0], scores[:, 1], confidence=0.9)
        if self.from_shipped and self.only_if_better and not clear:
            policy = start
            details["note"] = (
                "Learning gave no clear gain, so this is the shipped policy unchanged."
            )
            self.console.print(details["note"])
        elif np.mean(scores[:, 0] - scores[:, 1]) > 0.05:
            self.console.print("The result is worse than where learning began: give it more time.")
        return self._with_provenance(policy, details)

    def _with_provenance(self, policy: Any, details: dict[str, Any]) -> Policy:
        provenance = {
            "command": self.command,
            **self._identity(),
            "rounds": len(self._curve),
            "seconds": round(time.monotonic() - self._began),
            "keras": f"{keras.__version__} on {keras.backend.backend()}",
            "validation_curve": self._curve,
            **details,
        }
        return replace(policy, provenance=provenance)

    def _identity(self) -> dict[str, Any]:
        """What must match for a checkpoint to belong to this job."""
        options = {k: v for k, v in vars(self.options).items() if k not in ("rounds", "minutes")}
        return {"tasks": str(self.source), **options}

    @property
    def _checkpoint_path(self) -> Path:
        return Path(f"{self.out}.checkpoint")

    def _checkpoint(self, learner: Learner, leaderboard: Leaderboard) -> None:
        if not self.out:
            return
        seconds = time.monotonic() - self._began
        header = {"job": self._identity(), "curve": self._curve, "seconds": seconds}
        behind = self.from_shipped and not leaderboard.start_is_beaten
        best = leaderboard.policies[0] if behind else self._leader(leaderboard)
        self._with_provenance(best, {"note": "The best so far of an unfinished job."}).save(
            self.out
        )
        write_checkpoint(self._checkpoint_path, header, learner.state() | leaderboard.state())

    def _read_checkpoint(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        if self.out:
            check_writable(self.out)
        if not (self.out and self._checkpoint_path.exists()):
            return None
        header, arrays = migrate(*read_checkpoint(self._checkpoint_path))
        if header.get("job") != self._identity():
            raise ValueError(
                f"{self._checkpoint_path} is from an unfinished job with other data or settings; "
                "repeat that job, delete the file, or write to another path"
            )
        return header, arrays

    def _resume(self, learner: Learner, leaderboard: Leaderboard) -> None:
        if not self._stored:
            return
        header, arrays = self._stored
        learner.restore(arrays)
        leaderboard.restore(arrays)
        self._curve = header["curve"]
        self._began -= header["seconds"]
        self.console.print(f"Resuming after round {len(self._curve)}.")
