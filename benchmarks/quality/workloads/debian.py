"""Data sets that Debian packages, fetched without root and read without R."""

import lzma
import os
import shutil
import subprocess
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any


def unpack(package: str) -> Path:
    """Return the folder that holds a Debian package's files.

    On first use this runs ``apt-get download`` and ``dpkg -x`` into
    ``$XDG_CACHE_HOME/keras_qlr/debian/<package>`` (``~/.cache`` by default). Nothing is installed.
    On a system without those tools, unpack the package into that folder by other means.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "keras_qlr" / "debian" / package
    if folder.exists():
        return folder
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise RuntimeError(f"apt-get or dpkg is missing. Unpack Debian's {package} into {folder}.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if subprocess.run(["apt-get", "download", package], cwd=scratch, check=False).returncode:
            raise RuntimeError(f"Could not download {package}. Run `apt-get update` and retry.")
        files = Path(scratch) / "files"
        subprocess.run(["dpkg", "-x", next(Path(scratch).glob("*.deb")), files], check=True)
        if not folder.exists():  # Another worker may have got there first.
            files.rename(folder)
    return folder


def read_r_data(library: str, name: str) -> Any:
    """Read one data set of a CRAN library, from its own file or its lazy-load database."""
    import rdata

    folder = unpack(f"r-cran-{library}") / "usr/lib/R/site-library" / library / "data"
    own_file = folder / f"{name}.rda"
    if own_file.exists():
        return rdata.read_rda(own_file, default_encoding="utf-8")[name]
    index = rdata.read_rds(folder / "Rdata.rdx")
    offset, length = index["variables"][name]
    # Each entry starts with four bytes that give its uncompressed length.
    entry = (folder / "Rdata.rdb").read_bytes()[offset + 4 : offset + length]
    if index["compressed"][0] == 3:  # R's number for raw LZMA2, which follows one more byte.
        entry = lzma.decompress(entry[1:], lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2}])
    else:
        entry = zlib.decompress(entry)
    with warnings.catch_warnings(action="ignore"):  # A tibble is read as the data frame that it is.
        parsed = rdata.parser.parse_data(entry, extension=".rds")
        return rdata.conversion.convert(parsed, default_encoding="utf-8")
