"""Whether a log entry should rise or fall."""

import re
from contextlib import suppress

import keras

__all__ = ["direction_of"]

_WORDS = re.compile(
    r"(?P<max>(^|_)acc|auc|precision|recall|f1|fbeta|iou|io_u|r2|dice|true_|sensitivity"
    r"|specificity|similarity|correlation|psnr|ssim)"
    r"|(?P<min>loss|error|entropy|(^|_)(r?msl?e|map?e|kld?)(?=$|_)|hinge|divergence|poisson|cosh"
    r"|huber|false_|perplexity)"
)


def direction_of(model: keras.Model, name: str, mode: str = "auto") -> str | None:
    """`mode` if it says; else what the metric says; else what the last telling word of the name
    says, as in "error_type_accuracy". The model's metrics are only there once a step has run."""
    if mode in ("min", "max"):
        return mode
    asker = keras.callbacks.EarlyStopping(name)  # It asks the metric when its first epoch ends.
    asker.set_model(model)
    with suppress(ValueError):
        asker.on_epoch_end(0, {name: 0.0})
        return "max" if asker.monitor_op is keras.ops.greater else "min"
    words = list(_WORDS.finditer(name.lower()))
    return words[-1].lastgroup if words else None
