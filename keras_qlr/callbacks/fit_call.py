"""The arguments of the running `fit` that Keras does not pass on to callbacks."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras

__all__ = ["FitCall"]


class FitCall(NamedTuple):
    epochs: int  # The one before which it ends.
    steps: int | None  # Batches in an epoch, if known.
    shows_bar: bool
    silent: bool
    has_validation: bool
    unweighted_validation: bool  # Whether training weights its rows and validation does not.
    validation_split: float = 0
    class_weight: Mapping[int, float] | None = None
    has_sample_weight: bool = False

    @classmethod
    def of(cls, model: keras.Model, params: Mapping[str, Any] | None) -> FitCall:
        """From inside `on_train_begin`. A user's own `CallbackList` may have no `params`."""
        frame = inspect.currentframe()
        while frame and not (frame.f_code.co_name == "fit" and frame.f_locals.get("self") is model):
            frame = frame.f_back
        given = {**(frame.f_locals if frame else {}), **(params or {})}
        if given.get("epochs") is None:
            raise ValueError(
                "The callback cannot tell how long the run is. Use it in `model.fit`, or give "
                "your CallbackList `epochs=` and `steps=`."
            )
        validation = given.get("validation_data")
        parts = validation if isinstance(validation, tuple | list) else ()
        weighted = len(parts) > 2 and parts[2] is not None
        weights = (given.get("class_weight"), given.get("sample_weight"))
        return cls(
            given["epochs"],
            given.get("steps") or given.get("steps_per_epoch"),
            given.get("verbose") in (1, "auto"),
            not given.get("verbose"),
            validation is not None or bool(given.get("validation_split")),
            any(part is not None for part in weights) and not weighted,
            given.get("validation_split") or 0,
            weights[0],
            weights[1] is not None,
        )
