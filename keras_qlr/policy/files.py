"""Finding and reading policy files."""

import json
import os
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from keras_qlr.policy.migrations import migrate
from keras_qlr.policy.policies import Policy, Rule, RulePolicy, TablePolicy
from keras_qlr.policy.schema import Header, RulesFile, TableFile, problem

__all__ = ["PolicyError", "from_json", "load_policy", "shipped_names"]

MAX_BYTES = 4 * 2**20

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
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES // 2**20} MiB for a policy")
        return from_json(path.read_bytes())
    except (ValueError, OSError) as error:
        raise PolicyError(f"{path}: {error}") from None


def from_json(text: str | bytes) -> Policy:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"not valid JSON: {error}") from None
    try:
        header = Header.model_validate(document)
        return _policy(header.kind, migrate(document, header.format_version))
    except ValueError as error:
        raise PolicyError(problem(error) if isinstance(error, ValidationError) else error) from None


def _policy(kind: str, document: dict[str, Any]) -> Policy:
    file: Any = (RulesFile if kind == "rules" else TableFile).model_validate(document)
    if kind == "rules":
        return RulePolicy(
            [Rule(r.when, r.then) for r in file.rules], file.settings, file.provenance
        )
    columns = (
        [getattr(state, key) for state in file.states] for key in ("when", "values", "visits")
    )
    conditions, values, visits = columns
    return TablePolicy(conditions, values, visits, file.settings, file.provenance, file.actions)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.40} appears twice")
        found[key] = value
    return found
