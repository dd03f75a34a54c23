"""Which code is running, so that nothing made by other code is taken for its own."""

import hashlib
import json
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ("agents", "common", "datasets", "envs", "metrics", "populations", "runners")
# Those that can change a number. The last two decode images, where they are installed.
LIBRARIES = (
    "networkx",
    "numpy",
    "pandas",
    "pillow",
    "rapidfuzz",
    "scikit-learn",
    "scipy",
    "timm",
    "torch",
    "torchvision",
    "pillow-heif",
    "nvidia-dali-cuda130",
)
# Read on import: a file that is edited later is not the code that this process runs.
_SOURCES = {
    file.relative_to(ROOT).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
    for package in PACKAGES
    for file in (ROOT / package).rglob("[!.]*.py")
}


def versions() -> dict[str, str]:
    """refpop's version, a digest of its source, and the versions of Python and the libraries."""
    return {"refpop": _version("refpop") or "unknown", "source": _digest(_SOURCES), **_environment()}


def code_key(*within: str) -> str:
    """Changes with the libraries, and with refpop's source: all of it, or the paths that begin as given."""
    sources = {name: digest for name, digest in _SOURCES.items() if name.startswith(within or PACKAGES)}
    return _digest(sources | _environment())


def _environment() -> dict[str, str]:
    installed = {name: version for name in LIBRARIES if (version := _version(name))}
    return {"python": platform.python_version(), **installed}


@cache
def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _digest(content: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
