"""The building blocks of every config schema. Imports nothing heavy, so errors come at once."""

import contextlib
import re
import reprlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from refpop.common.errors import suggest
from refpop.runners.config.origin import Origin
from refpop.runners.report.text import printable

SWITCHES = {"true": True, "yes": True, "false": False, "no": False}


class Unquoted(str):
    """Text that stood without quotes in YAML, so it may mean a number or a switch."""


class Key(str):
    """A YAML key in lower case. Where keys are users' names, `typed` has them as they were."""

    typed: str


def absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def switch(value: Any) -> Any:
    return SWITCHES.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _printable(name: str) -> str:
    if not name.strip() or printable(name) != name:
        raise ValueError(f"{name!r} is blank or holds a control character; use printable text")
    return name


OneOrMore = BeforeValidator(lambda given: given if isinstance(given, list | tuple | range) else [given])
Name = Annotated[str, Field(max_length=100), AfterValidator(_printable)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    _origin: Origin = PrivateAttr(Origin())

    @property
    def origin(self) -> Origin:
        """Which keys the user gave, for a whole config that was read from a file or a dictionary."""
        return self._origin

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        if not isinstance(given, dict) or cls.model_config.get("extra") == "allow":
            return given
        if "lr" in given and "learning_rate" in cls.model_fields and "learning_rate" not in given:
            given = {"learning_rate" if key == "lr" else key: value for key, value in given.items()}
        for key in given.keys() - cls.model_fields.keys():
            hint = (
                "write decimals with a point" if str(key).isdecimal() else suggest(str(key), cls.model_fields)
            )
            raise ValueError(f"unknown key '{key}'; {'write learning_rate' if key == 'lr' else hint}")
        return given


def explain(error: ValidationError) -> str:
    """The first fault, in one line."""
    fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"]))
    return f"{where}: {_explain(dict(fault))}" if where else _explain(dict(fault))


def typed(value: Any) -> Any:
    """Options that have no schema to convert them."""
    if isinstance(value, dict):
        return {str(key): typed(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [typed(entry) for entry in value]
    if isinstance(value, Unquoted):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(value)
        return SWITCHES.get(value.lower(), str(value))
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"an option is saved with the config, so it cannot be a {type(value).__name__}")
    return value


def _explain(fault: dict[str, Any]) -> str:
    given = reprlib.repr(fault["input"])
    match fault["type"]:
        case "value_error":
            return str(fault["ctx"]["error"])
        case "missing":
            return "this key is missing; add it"
        case "literal_error" if isinstance(fault["input"], str):
            choices = re.findall(r"\w+", fault["ctx"]["expected"].lower().replace(" or ", " "))
            return f"{given} is unknown; {suggest(fault['input'], choices)}"
        case "model_type" | "model_attributes_type":
            return f"should hold 'key: value' pairs, not {given}"
        case "tuple_type":
            return f"should be a list, each entry starting with '- ', not {given}"
        case "too_short":
            return "should not be empty"
    return f"{fault['msg'].removeprefix('Input ').partition(', unable')[0]}, not {given}"
