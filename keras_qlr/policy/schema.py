"""The fields of a policy file, and what is wrong with a file in plain words."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError

from keras_qlr.policy.actions import action_index
from keras_qlr.policy.conditions import check_condition
from keras_qlr.policy.settings import check_setting

__all__ = ["FORMAT_VERSION", "MAX_ROWS", "Header", "RulesFile", "TableFile", "problem"]

FORMAT_VERSION = 2
MAX_ROWS = 20_000


def _when(bounds: dict[str, list[float | None]]) -> dict[str, Any]:
    when: dict[str, Any] = {name: tuple(pair) for name, pair in bounds.items()}
    check_condition(when)
    return when


def _action(name: str) -> str:
    action_index(name)
    return name


def _flat(parts: dict[str, dict[str, float]]) -> dict[str, float]:
    named = ((f"{part}.{key}", v) for part, values in parts.items() for key, v in values.items())
    return {name: check_setting(name, value) for name, value in named}


def _readable(version: int) -> int:
    if not 1 <= version <= FORMAT_VERSION:
        advice = "; upgrade keras_qlr" if version > FORMAT_VERSION else ""
        raise ValueError(f"is {version}, and this release reads 1 to {FORMAT_VERSION}{advice}")
    return version


Number = Annotated[float, Field(gt=-1e30, lt=1e30)]
When = Annotated[dict[str, list[Number | None]], AfterValidator(_when)]
Action = Annotated[str, AfterValidator(_action)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class Header(Strict):
    """What every version has, and says how to read the rest."""

    format_version: Annotated[int, AfterValidator(_readable)]
    kind: Literal["table", "rules"]


class _File(Strict):
    settings: Annotated[dict[str, dict[str, Number]], AfterValidator(_flat)] = {}
    provenance: dict[str, JsonValue] = {}


class _Rule(Strict):
    when: When
    then: Action


class RulesFile(_File):
    rules: Annotated[list[_Rule], Field(max_length=MAX_ROWS)]


class _State(Strict):
    when: When
    values: list[Number]
    visits: Annotated[int, Field(ge=0, lt=10**30)]


class TableFile(_File):
    actions: list[Action]
    states: Annotated[list[_State], Field(min_length=1, max_length=MAX_ROWS)]


_FINITE = "expected a finite number, got {input!r:.40}"
_MESSAGES = {
    "missing": "missing",
    "value_error": "{error}",
    "literal_error": "must be {expected}, got {input!r:.40}",
    "too_long": "has {actual_length} entries, and the limit is {max_length}",
    "too_short": "needs at least one",
    "greater_than_equal": "must not be negative",
    **dict.fromkeys(("finite_number", "float_type", "greater_than", "less_than"), _FINITE),
    **dict.fromkeys(("dict_type", "model_type"), "expected an object, got {input!r:.40}"),
    "list_type": "expected a list, got {input!r:.40}",
    "int_type": "expected a whole number, got {input!r:.40}",
    "string_type": "expected a string, got {input!r:.40}",
}


def problem(error: ValidationError) -> str:
    """The first fault, as "states[3].values: expected a finite number, got nan"."""
    first = error.errors()[0]
    path = list(first["loc"])
    if path and isinstance(path[-1], int) and first["type"] != "model_type":
        path.pop()  # The list is named, and the message quotes the entry.
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.40}" for part in path)
    message = _MESSAGES.get(first["type"], "{msg}").format(**first, **first.get("ctx", {}))
    return f"{where[1:]}: {message}" if where else message
