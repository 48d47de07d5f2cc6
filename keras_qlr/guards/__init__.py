"""The guards, in the order in which the controller asks them. They hold for any policy."""

from importlib import import_module

from keras_qlr.guards.guard import Guard

__all__ = ["AFTER_RECORDING", "BEFORE_RECORDING", "REASONS"]


def _guards(*modules: str) -> tuple[type[Guard], ...]:
    """The guard of each module, which has the module's name."""
    for module in modules:
        import_module(f"{__name__}.{module}")
    by_name = {guard.name: guard for guard in Guard.__subclasses__()}
    return tuple(by_name[module] for module in modules)


# These judge a span before its losses are recorded, so that what they undo leaves no trace.
BEFORE_RECORDING = _guards(
    "not_finite",
    "opening",
    "weight_jump",
    "ceiling",
    "failed_raise",
    "setback",
)
# These see the losses with the span added.
AFTER_RECORDING = _guards(
    "collapse",
    "best_weights",
    "memorising",
    "trial",
    "run_of_cuts",
    "limits",
)
REASONS = {
    cause: reason
    for guard in (*BEFORE_RECORDING, *AFTER_RECORDING)
    for cause, reason in guard.reasons.items()
}
