"""Users' own parts: from an import path to the object, and back."""

import inspect
import itertools
import os
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from pydantic import BaseModel

from refpop.common.cache import hash_file, hash_of
from refpop.common.errors import InputError
from refpop.runners.config.own_imports import import_own, places_of

# Objects passed from Python, by the path that stands for them in the config.
PASSED: dict[str, Any] = {}
# What the user has trained with or trusted in this process, in case their home cannot be written.
_REMEMBERED: set[str] = set()
_PATH = re.compile(r"(\w+(?:\.\w+)*):([\w.<>]+)(#\d+)?")


def import_path_of(part: Any) -> str:
    """A second object of the same name, such as a class defined again in a notebook, gets a number."""
    named = part if hasattr(part, "__qualname__") else type(part)
    if named.__module__ == "builtins":
        raise ValueError(f"{part!r} is not a part; give a name, an import path, a class or a function")
    path = f"{named.__module__}:{named.__qualname__}"
    paths = (f"{path}#{number}" if number > 1 else path for number in itertools.count(1))
    return next(path for path in paths if PASSED.setdefault(path, part) is part)


def short_name(path: str) -> str:
    return re.split("[:.]", path.partition("#")[0])[-1]


def load_part(path: str, where: str, base: type | None = None) -> Any:
    """The object at `module:Name`. With `base`, it must be a subclass of that."""
    part = PASSED.get(path)
    if part is None:
        module, name = _split(path, where)
        try:
            part = reduce(getattr, name.split("."), import_own(module))
        except Exception as error:  # the module is the user's, and may fail in any way
            raise InputError(f"{where}: cannot import '{path}' ({type(error).__name__}: {error})") from error
    if base and not (isinstance(part, type) and issubclass(part, base)):
        raise InputError(f"{where}: '{path}' must be a subclass of {base.__module__}.{base.__name__}")
    return part


def remember(config: BaseModel) -> None:
    """Note that the user chose these parts with these options, so that runs which name them may be opened."""
    for part in parts_in(config):
        for mark in (hash_of(part), *_marks_of_code(part)):
            _REMEMBERED.add(mark)
            with suppress(OSError):
                _trusted().mkdir(parents=True, exist_ok=True)
                (_trusted() / mark).touch()


def is_remembered(part: dict[str, Any], folder: Path) -> bool:
    """Code that may have come with the run's `folder` must also be where it was, or what it was."""

    def known(mark: str) -> bool:
        return mark in _REMEMBERED or (_trusted() / mark).exists()

    if not known(hash_of(part)):
        return False
    module = module_of(part["type"])
    nearby = any(place.parent == Path.cwd() or lies_with(place, folder) for place in places_of(module))
    return not nearby or any(map(known, _marks_of_code(part)))


def parts_in(keys: object) -> Iterator[dict[str, Any]]:
    """The own parts in a config, each as its `type` and its options."""
    if isinstance(keys, BaseModel) and keys.model_extra is not None and ":" in getattr(keys, "type", ""):
        yield keys.model_dump(mode="json")
    elif isinstance(keys, BaseModel):
        for name in type(keys).model_fields:
            yield from parts_in(getattr(keys, name))
    elif isinstance(keys, tuple | list):
        for entry in keys:
            yield from parts_in(entry)


def module_of(path: str) -> str:
    return path.partition(":")[0]


def lies_with(place: Path, folder: Path) -> bool:
    return place.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(place)


def is_installed(place: Path) -> bool:
    libraries = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return any(place.is_relative_to(Path(library).resolve()) for library in libraries)


def _trusted() -> Path:
    """Not in the cache, which may be cleared or shared."""
    return Path(os.environ.get("REFPOP_STATE") or user_state_path("refpop")).expanduser() / "trusted"


def _marks_of_code(part: dict[str, Any]) -> list[str]:
    places = [place for place in places_of(module_of(part["type"])) if not is_installed(place)]
    files = [
        file for place in places for file in (sorted(place.rglob("*.py")) if place.is_dir() else [place])
    ]
    contents = [hash_file(file) for file in files if file.is_file()]
    return [
        hash_of(part, "at", list(map(str, places))),
        *[hash_of(part, "holding", contents)] * bool(contents),
    ]


def code_digest(path: str) -> str:
    """Changes when the part's package is edited, so that nothing made by its old code is used again."""
    part = load_part(path, "part")
    kinds = part.__mro__ if isinstance(part, type) else [part if inspect.isroutine(part) else type(part)]
    files: set[Path] = set()
    for package in {kind.__module__.partition(".")[0] for kind in kinds} - {"refpop", "torch", "builtins"}:
        module = sys.modules[package]
        if (
            "<locals>" in path
            or "#" in path
            or not (hasattr(module, "__path__") or vars(module).get("__file__"))
        ):
            return _once_per_process(path)
        files |= {file for folder in getattr(module, "__path__", ()) for file in Path(folder).rglob("*.py")}
        files |= {Path(module.__file__)} if module.__file__ else set()
    return hash_of([hash_file(file) for file in sorted(files)])


@cache
def _once_per_process(path: str) -> str:
    """For code with no file of its own, which cannot be compared with an earlier process's."""
    return uuid.uuid4().hex


def _split(path: str, where: str) -> tuple[str, str]:
    match = _PATH.fullmatch(path)
    if not match or match[1].endswith(".__main__"):
        raise InputError(f"{where}: '{path}' is not an import path; write it as my_package.module:Name")
    return match[1], match[2]
