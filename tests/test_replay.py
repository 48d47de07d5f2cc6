"""The controller gives release 0.1.0's verdicts for the recorded readings of its real runs.

That release undid a high loss without comparing weights, so a run is followed up to its first one.
"""

import json
from dataclasses import replace

import numpy as np
import pytest

from keras_qlr.control.controller import Controller
from keras_qlr.control.plan import RunPlan
from keras_qlr.observation.patience import Patience
from keras_qlr.observation.profile import Profile
from keras_qlr.observation.reading import Reading, Validation
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.observation.weights import Kernel, WeightProbe
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.files import from_json

from .test_released_files import released

RUNS = json.loads(released("runs.json"))
WITH_HIGH_LOSSES = ("diverging", "raised too far", "loss only", "eager one-epoch loop")
NEWER_GUARDS_OFF = {
    "best_weights.drift": 0,
    "collapse.most": 0,
    "limits.cold_highest": 3,
    "limits.endless_left": 0,
    "limits.falling": 1,
    "limits.fast": 1e30,
    "run_of_cuts.deepest": 0,
    "setback.least_rise": 100,
    "trial.latest": 1,
    "trial.windows": 0,
    "trial.worse": 1000,
}


def one(value):
    return None if value is None else np.array([value])


def begin(policy, fit, earlier):
    patience = fit["patience"] and Patience(*fit["patience"][:2])
    plan = RunPlan(
        range(*fit["epochs"]), fit["epoch_steps"], patience, tuple(fit["bounds"]), restore=True
    )
    shapes = {place: tuple(shape) for place, (_, shape) in enumerate(fit["variables"])}
    probe = WeightProbe({i: Kernel(s, np.prod(s[:-1])) for i, s in shapes.items() if len(s) > 1})
    # That release measured a step at the user's rate, as is still done for 16-bit weights.
    profile = Profile(**fit["profile"], half_precision=True)
    run = Controller(
        Chooser([policy]), plan, one(fit["rate"]), profile, probe, lambda: one(fit["sample"])
    )
    if fit["continues"]:
        run.resume(*earlier.export())
        run.begin_fit(None)
    return run


@pytest.mark.parametrize("name", RUNS)
def test_a_recorded_run_replays(name):
    policy, run = from_json(released(f"{RUNS[name]['policy']}.json")), None
    policy = replace(policy, settings={**policy.settings, **NEWER_GUARDS_OFF})
    for event in RUNS[name]["events"]:
        if event["event"] == "fit":
            run = begin(policy, event, run)
            continue
        loss, val, sample = (one(event[key]) for key in ("loss", "validation", "sample"))
        validation = None if val is None else Validation(val, val)
        verdict = run.check(
            Reading(event["steps"], event["epoch_end"], loss, validation, sample, val)
        )
        expected = dict(event["verdict"])
        if run.setback.comparing[0] or expected["cause"] in ("loss_soared", "raised_too_far"):
            assert name in WITH_HIGH_LOSSES
            break
        if run.clock.open_ended:  # Each fit now takes its own snapshot, which no verdict affects.
            expected["save"] = verdict.save[0]
        found = {key: getattr(verdict, key)[0] for key in ("save", "undo", "cause", "factor")}
        found |= {"rate": run.rate()[0], "state": None, "action": None}
        if signals := expected.pop("signals"):
            found |= {"state": verdict.state[0], "action": ACTIONS[verdict.action[0]]}
            found |= {
                k: v for k, v in zip(SIGNALS, verdict.signals[0], strict=True) if k in signals
            }
        for key in ("cause", "action", "state", "save", "undo"):
            assert found.pop(key) == expected.pop(key)
        assert found == pytest.approx(expected | (signals or {}), rel=1e-12, abs=1e-15)
