"""Policies as strict, versioned JSON."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from keras_qlr.control.actions import ACTIONS
from keras_qlr.control.policies import (
    Condition,
    Opening,
    Policy,
    Rule,
    RulePolicy,
    TablePolicy,
    check_condition,
)
from keras_qlr.files import replacing

__all__ = ["PolicyError", "from_json", "load_policy", "save_policy", "shipped_names", "to_json"]

FORMAT_VERSION = 1
MAX_BYTES = 4 * 2**20
MAX_ROWS = 20_000

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the policies inside the package, and a checkout beside it.
_SHIPPED = (
    _PACKAGE / "policies" if (_PACKAGE / "policies").is_dir() else _PACKAGE.parent / "policies"
)


class PolicyError(ValueError):
    """A policy that cannot be found or read. The message names the file and the field."""


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.json"))


def load_policy(source: str | PathLike[str] | Policy = "default") -> Policy:
    """Load a policy from a shipped name or a path. A policy object is returned as it is."""
    if isinstance(source, Policy):
        return source
    if not isinstance(source, str | PathLike):
        raise PolicyError(f"policy must be a shipped name, a path or a policy, got {source!r}")
    path = _SHIPPED / f"{source}.json" if source in shipped_names() else Path(source).expanduser()
    if not os.path.isfile(path):
        raise PolicyError(
            f"{source}: no such policy file; the shipped policies are {', '.join(shipped_names())}"
        )
    with _field(str(path)):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES // 2**20} MiB for a policy")
        return from_json(path.read_bytes())


def save_policy(policy: Policy, path: str | PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(to_json(policy).encode())


def to_json(policy: Policy) -> str:
    """One line for each state or rule, so that files can be read and compared."""
    fields: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "kind": "table" if isinstance(policy, TablePolicy) else "rules",
        "opening": policy.opening and policy.opening._asdict(),
    }
    if isinstance(policy, TablePolicy):
        fields["actions"] = ACTIONS
        fields["states"] = [
            {"when": when, "values": values, "visits": visits}
            for when, values, visits in zip(
                policy.conditions, policy.values, policy.visits, strict=True
            )
        ]
    else:
        fields["rules"] = [
            {"when": when, "then": ACTIONS[choice]}
            for when, choice in zip(policy.conditions, policy.choices, strict=True)
        ]
    fields["provenance"] = policy.provenance

    dump = json.JSONEncoder(allow_nan=False, default=float).encode
    lines = []
    for key, value in fields.items():
        if key in ("states", "rules"):
            text = "[" + ",".join(f"\n    {dump(row)}" for row in value) + "\n  ]"
        elif key == "provenance":
            text = "{" + ",".join(f"\n    {dump(k)}: {dump(v)}" for k, v in value.items()) + "\n  }"
        else:
            text = dump(value)
        lines.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def from_json(text: str | bytes) -> Policy:
    with _field("not valid JSON"):
        document = json.loads(text, object_pairs_hook=_without_repeats)
    _expect(document, dict)
    with _field("format_version"):
        version = _expect(document["format_version"], int)
        if version != FORMAT_VERSION:
            advice = "; upgrade keras_qlr" if version > FORMAT_VERSION else ""
            raise ValueError(f"is {version}, and this release reads {FORMAT_VERSION}{advice}")
    with _field("opening"):
        opening = _opening(document["opening"])
    with _field("provenance"):
        provenance = _expect(document.get("provenance", {}), dict)
        json.dumps(provenance, allow_nan=False)
    with _field("kind"):
        if document["kind"] not in ("table", "rules"):
            raise ValueError(f'must be "table" or "rules", got {document["kind"]!r:.40}')
    if document["kind"] == "table":
        return TablePolicy(*_states(document), opening, provenance)
    rules = []
    for where, row, when in _rows(document, "rules"):
        with _field(f"{where}.then"):
            rules.append(Rule(when, _expect(row["then"], str)))
    return RulePolicy(rules, opening, provenance)


def _states(document: dict[str, Any]) -> tuple[list[Condition], list[list[float]], list[int]]:
    with _field("actions"):
        if document["actions"] != list(ACTIONS):
            raise ValueError(f"must be {json.dumps(ACTIONS)}")
    conditions, values, visits = [], [], []
    for where, row, when in _rows(document, "states"):
        conditions.append(when)
        with _field(f"{where}.values"):
            values.append([_number(value) for value in _expect(row["values"], list)])
            if len(values[-1]) != len(ACTIONS):
                raise ValueError(f"needs {len(ACTIONS)} numbers, got {len(values[-1])}")
        with _field(f"{where}.visits"):
            if _number(_expect(row["visits"], int)) < 0:
                raise ValueError("must not be negative")
            visits.append(row["visits"])
    if not conditions:
        raise PolicyError("states: a table needs at least one")
    return conditions, values, visits


def _rows(document: dict[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any], Condition]]:
    with _field(key):
        rows = _expect(document[key], list)
        if len(rows) > MAX_ROWS:
            raise ValueError(f"has {len(rows)} entries, and the limit is {MAX_ROWS}")
    for i, row in enumerate(rows):
        with _field(f"{key}[{i}].when"):
            when: dict[str, Any] = {
                name: tuple(None if b is None else _number(b) for b in _expect(bounds, list))
                for name, bounds in _expect(_expect(row, dict)["when"], dict).items()
            }
            check_condition(when)
        yield f"{key}[{i}]", row, when


def _opening(value: Any) -> Opening | None:
    if value is None:
        return None
    speeds = [_number(_expect(value, dict).get(name)) for name in Opening._fields]
    if min(speeds) <= 0:
        raise ValueError("speeds must be above 0")
    return Opening(*speeds)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.40} appears twice")
        found[key] = value
    return found


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        names = {dict: "an object", list: "a list", int: "a whole number", str: "a string"}
        raise ValueError(f"expected {names[kind]}, got {value!r:.40}")
    return value


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e30:
        raise ValueError(f"expected a finite number, got {value!r:.40}")
    return float(value)


@contextmanager
def _field(where: str) -> Iterator[None]:
    """Turn a failure into a PolicyError that says where it happened."""
    try:
        yield
    except KeyError:
        raise PolicyError(f"{where}: missing") from None
    except (ValueError, OSError, RecursionError) as error:
        raise PolicyError(f"{where}: {error}") from None
