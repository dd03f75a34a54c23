"""Users' own parts: from an import path to the object, and back."""

import importlib
import importlib.util
import inspect
import itertools
import re
import sys
import uuid
from functools import cache, reduce
from pathlib import Path
from typing import Any

from refpop.common.cache import hash_file, hash_of
from refpop.common.errors import InputError

# Objects passed from Python, by the path that stands for them in the config.
_PASSED: dict[str, Any] = {}
_PATH = re.compile(r"(\w+(?:\.\w+)*):([\w.<>]+)(#\d+)?")


def import_path_of(part: Any) -> str:
    """A second object of the same name, such as a class defined again in a notebook, gets a number."""
    named = part if hasattr(part, "__qualname__") else type(part)
    if named.__module__ == "builtins":
        raise ValueError(f"{part!r} is not a part; give a name, an import path, a class or a function")
    path = f"{named.__module__}:{named.__qualname__}"
    paths = (f"{path}#{number}" if number > 1 else path for number in itertools.count(1))
    return next(path for path in paths if _PASSED.setdefault(path, part) is part)


def short_name(path: str) -> str:
    return re.split("[:.]", path.partition("#")[0])[-1]


def load_part(path: str, where: str, base: type | None = None) -> Any:
    """The object at `module:Name`. With `base`, it must be a subclass of that."""
    part = _PASSED.get(path)
    if part is None:
        module, name = _split(path, where)
        try:
            part = reduce(getattr, name.split("."), importlib.import_module(module))
        except Exception as error:  # the module is the user's, and may fail in any way
            raise InputError(f"{where}: cannot import '{path}' ({type(error).__name__}: {error})") from error
    if base and not (isinstance(part, type) and issubclass(part, base)):
        raise InputError(f"{where}: '{path}' must be a subclass of {base.__module__}.{base.__name__}")
    return part


def refuse_code_within(folder: Path, path: str) -> None:
    """A run folder may name installed code, but may not bring its own."""
    if path in _PASSED or (top := _split(path, "part")[0].partition(".")[0]) in sys.modules:
        return
    spec = importlib.util.find_spec(top)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    for place in (Path(place).absolute() for place in places if place):
        if place.is_relative_to(folder.absolute()) or folder.absolute().is_relative_to(place):
            raise InputError(
                f"'{path}' lies with the run folder, whose code is never run; install it elsewhere"
            )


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
    # An installed command does not look in the working directory, where users keep their modules.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return match[1], match[2]
