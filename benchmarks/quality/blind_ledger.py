"""Counts how often the product has been run on the blind half."""

import datetime
import hashlib
from pathlib import Path

import keras_qlr

from .protocol import MOST_BLIND_SCORINGS
from .store import Store

TABLE = "blind-scorings"


def product_digest() -> str:
    """Changes with any of the product's code or shipped policies."""
    package = Path(keras_qlr.__file__).parent
    files = [*package.rglob("*.py"), *(package.parent / "policies").glob("*.json")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]


def enter(ledger: Store) -> bool:
    """Count a scoring of the product as it is now, and say whether it is a new one.

    Going on with an interrupted scoring of the same product does not count again.
    """
    digests, digest = list(ledger.read(TABLE).get("product", ())), f"sha256:{product_digest()}"
    if digests[-1:] == [digest]:
        return False
    if len(digests) >= MOST_BLIND_SCORINGS:
        raise ValueError(
            f"The blind half has been scored {len(digests)} times, which is its limit. "
            "It is blind no longer: replace its workloads."
        )
    ledger.append(TABLE, [{"date": datetime.date.today().isoformat(), "product": digest}])
    return True
