"""Training a population on one task from start to end."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_qlr.control.controller import Controller
from keras_qlr.control.plan import RunPlan
from keras_qlr.control.verdict import POLICY
from keras_qlr.engine.backends import State
from keras_qlr.engine.population import Engine, Population
from keras_qlr.learning.runs import Runs, capped, log_loss
from keras_qlr.model.optimizers import batches_a_step
from keras_qlr.model.variables import to_numpy
from keras_qlr.observation.clock import Clock
from keras_qlr.observation.envelope import MEAN_ENVELOPE
from keras_qlr.observation.parts import per_run
from keras_qlr.observation.patience import PatienceCounter
from keras_qlr.observation.reading import Reading, Validation
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.policies import Policy, RulePolicy
from keras_qlr.policy.settings import OPENING_SPEEDS, complete
from keras_qlr.tasks.task import Rows, Task, count_rows

__all__ = ["Episode"]

_EVALUATION_BATCH = 64


@dataclass
class Episode:
    """Runs of one task in populations of `size`, all from the same weights and batch order.

    Past the `deadline`, on the clock of `time.monotonic`, training raises TimeoutError.
    """

    engine: Engine
    task: Task
    size: int
    deadline: float = math.inf

    def __post_init__(self) -> None:
        task, engine = self.task, self.engine
        redraw = task.redraw and not engine.profile.pretrained
        self.start = engine.redrawn(np.random.default_rng(task.seed)) if redraw else engine.initial
        self.profile = engine.profile
        if task.guess_loss is None:
            untrained = Population(engine, self.start, self.size)
            self.guess_loss = float(self._judge(untrained, task.test)(untrained.state)[0])
        else:
            self.guess_loss = task.guess_loss
        # An untrained model's loss can be many times that of guessing, as on unscaled targets.
        self._floor = 1e-4 if task.guess_loss is None and not task.metric else 0.01
        if task.pretraining:
            self._pretrain(task.pretraining)
        self.start_rate = engine.start_rate
        if task.recipe:
            self.start_rate = self._tuned_rate()
        self.start_rate *= task.start_multiple

    def scores(self, policies: Sequence[Policy]) -> np.ndarray:
        """The score of each policy; lower is better."""
        return self.score_of(self.results(policies))

    def results(self, policies: Sequence[Policy]) -> np.ndarray:
        """Each policy's test loss, or the task's metric with lower being better."""
        choosers = (Chooser([policies[i] for i in group]) for group in self._groups(len(policies)))
        finals = [self.control(chooser, record=False).final for chooser in choosers]
        return np.ravel(np.array(finals))[: len(policies)]

    def score_of(self, results: np.ndarray, cap: float = 1.2) -> np.ndarray:
        return log_loss(results, self.guess_loss, cap, self._floor)

    @np.errstate(all="ignore")
    def control(self, chooser: Chooser, record: bool = True) -> Runs:
        """Train under the controller. With `record`, keep each decision for a learner."""
        task = self.task
        population = self.population = Population(self.engine, self.start, self.size)
        controller = self.controller = Controller(
            chooser,
            RunPlan(
                range(1 if task.one_epoch_fits else task.epochs),
                task.epoch_steps,
                task.patience,
                task.bounds,
                validates_loss=task.metric is None,
                validates=task.validates,
            ),
            np.full(self.size, self.start_rate),
            self.profile,
            self.engine.probe.misreading(task.speed_misread),
            lambda: population.sample,
        )
        controller.opening.misjudge(task.opening_misjudged)
        clock = controller.clock
        validate, test = self._validator(population), self._judge(population, task.test)
        now = saved = first = test(population.state) if record else np.zeros(self.size)
        final = np.full(self.size, np.nan)
        running = np.ones(self.size, bool)
        decisions, epoch_sum = [], np.zeros(self.size)
        for index, epoch_end in self._spans(clock):
            loss = population.train(
                task.train, index, controller.rate(), controller.setback.on_snapshot
            )
            epoch_sum = len(index) * loss + (epoch_sum if clock.offset else 0)
            reading = Reading(len(index), epoch_end, loss, sample=population.sample)
            reading.step_rows = index[0].size
            if epoch_end:
                logs = {"loss": epoch_sum / clock.length}
                if task.validates or task.patience:
                    validation = validate()
                    logs["val_loss"] = validation.loss
                    reading.validation = validation if task.validates else None
                reading.watched = logs.get(task.patience.monitor) if task.patience else None
            verdict = controller.check(reading)
            population.start_over(verdict.starts_over)
            population.order(verdict.save, verdict.undo)
            over = clock.epoch >= min(task.epochs, task.cut_off)
            if task.one_epoch_fits and epoch_end and not over:
                controller.begin_fit(None)
                population.order(~verdict.undo & ~controller.setback.comparing, verdict.undo)

            ends = running & (over | controller.not_finite.hopeless | controller.patience.spent)
            decides = record and verdict.action is not None
            if decides or (record and verdict.save.any()):
                now = test(population.state)
            saved = np.where(verdict.save, now, np.where(verdict.starts_over, first, saved))
            if ends.any():
                final = np.where(ends, test(population.settled()), final)
                running &= ~ends
            if decides:
                chosen = running & (verdict.cause == POLICY)
                losses = self.score_of(np.array([now, saved]), cap=1e4)
                hidden = np.column_stack([*losses, np.log(controller.rates.base / verdict.factor)])
                decisions.append((verdict.signals, verdict.state, verdict.action, chosen, hidden))
            if not running.any():
                break
        score, final = self.score_of(final), capped(final, self.guess_loss)
        if not decisions:
            none = np.zeros((0, self.size), int)
            empty = np.zeros((0, self.size, len(SIGNALS)))
            return Runs(score, empty, none, none, none > 0, empty[..., :3], final)
        signals, state, action, chosen, hidden = map(np.array, zip(*decisions, strict=True))
        return Runs(score, signals, state, action, chosen, hidden, final)

    @np.errstate(all="ignore")
    def baselines(self, multiples: np.ndarray) -> tuple[float, float]:
        """The scores of a constant rate, and of warm-up + cosine tuned on validation loss.

        Tuning tries `multiples` of the rate that the model was compiled with.
        """
        task = self.task
        peaks = np.array([self.start_rate, *multiples * self.engine.start_rate])
        results = []
        for group in self._groups(len(peaks)):
            population = Population(self.engine, self.start, self.size)
            clock = Clock(task.epochs, task.epoch_steps)
            validate = population.evaluator(task.validation, _EVALUATION_BATCH)
            test = population.evaluator(task.test, _EVALUATION_BATCH)
            patience = PatienceCounter(per_run([complete({})], self.size), task.patience)
            result, running = np.full((2, self.size), np.inf), np.ones(self.size, bool)
            for index, epoch_end in self._spans(clock):
                middle = clock.position + len(index) / 2
                warm_up = clock.length if task.patience else clock.planned / 20
                shape = min(middle / warm_up, (1 + math.cos(math.pi * middle / clock.planned)) / 2)
                population.train(task.train, index, peaks[group] * np.where(group, shape, 1))
                clock.advance(len(index), epoch_end)
                if clock.finished or (task.patience and epoch_end):
                    loss = validate()
                    result = np.where(running & (loss < result[0]), [loss, test()], result)
                    patience.count(loss, clock.epoch - 1)
                    running &= ~patience.spent
                    if not running.any() or clock.epoch >= task.cut_off:
                        break
            results.append(result)
        validation, tested = np.hstack(results)[:, : len(peaks)]
        scores = self.score_of(tested)
        return float(scores[0]), float(scores[1:][validation[1:].argmin()])

    def _judge(self, population: Population, rows: Rows) -> Callable[[State], np.ndarray]:
        """Gives the members' losses on `rows`, or the task's metric with lower being better."""
        metric = self.task.metric
        evaluate = population.evaluator(rows, _EVALUATION_BATCH, metric and metric.name)
        return lambda state: metric.turned(evaluate(state)) if metric else evaluate(state)

    def _validator(self, population: Population) -> Callable[[], Validation]:
        rows = self.task.validation
        evaluate = population.evaluator(rows, _EVALUATION_BATCH)
        judge = self.task.metric and self._judge(population, rows)

        def validate() -> Validation:
            loss = evaluate()
            return Validation(judge(population.state) if judge else loss, loss, count_rows(rows))

        return validate

    def _groups(self, count: int) -> np.ndarray:
        """Indices in rows of `size`, the last row filled up with repeats."""
        return np.resize(np.arange(count), (math.ceil(count / self.size), self.size))

    def _spans(self, clock: Clock) -> Iterator[tuple[np.ndarray, bool]]:
        """Row indices (steps, batches a step, rows) for each span. The caller moves the clock."""
        rng = np.random.default_rng(self.task.seed)
        group = batches_a_step(self.task.model)
        while not clock.finished:
            if time.monotonic() > self.deadline:
                raise TimeoutError
            if clock.offset == 0:  # A short last batch is filled up from the first.
                rows = count_rows(self.task.train)
                order = rng.permutation(rows) if self.task.shuffle else np.arange(rows)
                batches = np.resize(order, (clock.length, group, self.task.batch_size))
            end = clock.offset + clock.span()
            yield batches[clock.offset : end], end == clock.length

    def _best_speed(self, lowest: float, highest: float) -> tuple[int, float]:
        """Run "always keep" at a range of opening speeds. Returns the best validated member, and
        its loss."""
        policies = [
            RulePolicy((), dict.fromkeys(OPENING_SPEEDS, speed) | {"opening.trust": 0})
            for speed in np.geomspace(lowest, highest, self.size)
        ]
        self.control(Chooser(policies), record=False)
        losses = self.population.evaluator(self.task.validation, _EVALUATION_BATCH)()
        losses = np.nan_to_num(losses, nan=np.inf)
        return int(losses.argmin()), losses.min()

    def _tuned_rate(self) -> float:
        """The constant rate that goes as far as the best schedule does."""
        tuning = copy.copy(self)
        tuning.task = replace(self.task, opening_misjudged=1, speed_misread=1)
        best, _ = tuning._best_speed(0.01, 6)
        return float(tuning.controller.opening.anchor[best]) * MEAN_ENVELOPE

    def _pretrain(self, task: Task) -> None:
        """Start from weights trained on `task` at the best of a range of speeds, with a new
        optimizer. If none of them did better than guessing, the model stays new."""
        episode = Episode(self.engine, task, self.size, self.deadline)
        best, loss = episode._best_speed(0.06, 2)
        trained = [to_numpy(values)[best] for values in episode.population.state]
        if loss >= 0.95 * self.guess_loss or not all(np.isfinite(v).all() for v in trained):
            return
        kept, head = len(self.task.model.variables), self.engine.trainable
        start = [*trained[:kept], *self.start[kept:]]
        if self.task.new_head:
            last = max(i for i in range(head) if start[i].ndim > 1)
            start[last:head] = self.start[last:head]
        self.start = start
        self.profile = self.profile._replace(pretrained=True, new_head=self.task.new_head)
