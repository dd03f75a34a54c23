"""Parts that were given as objects, on their way to a study's workers, which cannot import a notebook."""

import os
import pickle
import sys
from collections.abc import Mapping
from typing import Any

import cloudpickle

from refpop.common.errors import InputError
from refpop.runners.config.own_parts import (
    PASSED,
    import_path_of,
    load_part,
    module_of,
    parts_in,
    short_name,
)


class Passed(str):
    """The path that stands for an object."""

    @property
    def name(self) -> str:
        return short_name(self)


def as_typed(given: Any) -> Any:
    """Python's values as a file would hold them."""
    if hasattr(given, "tolist") and not isinstance(given, type):
        given = given.tolist()
    if isinstance(given, Mapping):
        return {key: as_typed(value) for key, value in given.items()}
    if isinstance(given, list | tuple | range):
        return [as_typed(entry) for entry in given]
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    if given is None or isinstance(given, str | int | float):
        return given
    try:
        return Passed(import_path_of(given))
    except ValueError as error:
        raise InputError(str(error)) from None


def packed(keys: object) -> dict[str, bytes]:
    """The parts in these keys that a worker could not import, by path."""
    parcels = {}
    for path in (part["type"] for part in parts_in(keys)):
        if path in PASSED or module_of(path) == "__main__":
            try:
                parcels[path] = cloudpickle.dumps(load_part(path, "part"))
            except (pickle.PicklingError, TypeError, RuntimeError) as error:
                raise InputError(
                    f"'{short_name(path)}' cannot be sent to a study's workers ({error}); "
                    "let it open files and connections when it runs"
                ) from None
    return parcels


def unpack(parcels: Mapping[str, bytes]) -> None:
    """Each run gets copies of its own. They come from the user's process, and never from a file."""
    PASSED.update({path: pickle.loads(parcel) for path, parcel in parcels.items()})


def in_a_notebook() -> bool:
    """There, no file shows that a variable which a part reads has changed."""
    return not getattr(sys.modules["__main__"], "__file__", None)
