"""Learning-rate control for Keras from a Q-table learned offline."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keras_qlr.policy.files import PolicyError, load_policy
from keras_qlr.policy.policies import Policy, Rule, RulePolicy, TablePolicy

if TYPE_CHECKING:
    from keras_qlr.callbacks.scheduler import QLearningRateScheduler
    from keras_qlr.callbacks.search import CEPolicySearch
    from keras_qlr.jobs.learn_policy import learn_policy

__all__ = [
    "CEPolicySearch",
    "Policy",
    "PolicyError",
    "QLearningRateScheduler",
    "Rule",
    "RulePolicy",
    "TablePolicy",
    "learn_policy",
    "load_policy",
]

# Loaded on first use, so that the command lines start without a Keras backend.
_LAZY = {
    "CEPolicySearch": "callbacks.search",
    "QLearningRateScheduler": "callbacks.scheduler",
    "learn_policy": "jobs.learn_policy",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
