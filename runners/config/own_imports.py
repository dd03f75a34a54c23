"""Users keep their modules in the working directory. They are found there without it being on `sys.path`.

On the path, any file of that directory could answer a library's optional import.
"""

import importlib
import inspect
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType


class _Neighbours:
    """A last resort, which serves only `import_own` and the modules that it has served."""

    def __init__(self) -> None:
        self.homes: dict[str, str] = {}  # the folder of each top-level module

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        home = self.homes.get(name if _importer() == __name__ else _importer().partition(".")[0])
        spec = PathFinder.find_spec(name, [home]) if home and path is None else None
        if home and spec:
            self.homes[name] = home
        return spec


_NEIGHBOURS = _Neighbours()


def import_own(module: str) -> ModuleType:
    """An installed module, or else one in the working directory."""
    top = module.partition(".")[0]
    if top not in sys.modules and not _on_the_path(top):
        _NEIGHBOURS.homes[top] = str(Path.cwd())
        if _NEIGHBOURS not in sys.meta_path:
            sys.meta_path.append(_NEIGHBOURS)
        importlib.invalidate_caches()
    return importlib.import_module(module)


def places_of(module: str) -> list[Path]:
    """The file or folders of its top-level package, found without running any of it."""
    top = module.partition(".")[0]
    if not top.isidentifier():
        return []
    if loaded := sys.modules.get(top):
        folders, file = getattr(loaded, "__path__", None), getattr(loaded, "__file__", None)
    elif spec := _on_the_path(top) or PathFinder.find_spec(top, [str(Path.cwd())]):
        folders, file = spec.submodule_search_locations, spec.origin if spec.has_location else None
    else:
        return []
    return [Path(place).resolve() for place in folders or [file] if place]


def _on_the_path(top: str) -> ModuleSpec | None:
    _NEIGHBOURS.homes.pop(top, None)  # the working directory may have changed since
    return find_spec(top)


def _importer() -> str:
    """The name of the module that asks for the import in progress."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back and frame.f_back.f_back
    while frame and frame.f_globals.get("__name__", "").lstrip("_").startswith(
        ("importlib", "frozen_importlib")
    ):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "")) if frame else ""
