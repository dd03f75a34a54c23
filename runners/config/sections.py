"""The building blocks of every config schema. Imports nothing heavy, so errors come at once."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
    model_validator,
)

from refpop.common.errors import suggest
from refpop.runners.config.origin import Origin
from refpop.runners.config.own_parts import import_path_of

SWITCHES = {"true": True, "yes": True, "false": False, "no": False}


class Unquoted(str):
    """Text that stood without quotes in YAML, so it may mean a number or a switch."""


class Key(str):
    """A YAML key in lower case. Where keys are users' names, `typed` has them as they were."""

    typed: str


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def switch(value: Any) -> Any:
    return SWITCHES.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _printable(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} is blank or holds a control character; use printable text")
    return name


AnyCase = BeforeValidator(_lower)
OneOrMore = BeforeValidator(lambda given: given if isinstance(given, list | tuple | range) else [given])
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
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


class Component(Section):
    """A part chosen by `type`. Its other keys are the arguments of the class that the type names."""

    type: str

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"type"})


class OwnPart(Component):
    """A user's part, by import path. Its options are whatever it takes."""

    model_config = ConfigDict(extra="allow")


Part = SerializeAsAny[Component]


def one_of(*kinds: type[Component]) -> BeforeValidator:
    """A component is a name, an import path, an object, or a mapping whose `type` defaults to the first."""
    by_name = {name: kind for kind in kinds for name in get_args(kind.model_fields["type"].annotation)}

    def expand(given: Any) -> Component:
        given = given if isinstance(given, dict) else {"type": given}
        name = given.get("type") or next(iter(by_name), "")
        if not isinstance(name, str) or ":" in name:
            options = _typed({key: value for key, value in given.items() if key != "type"})
            return OwnPart(type=name if isinstance(name, str) else import_path_of(name), **options)
        if name.lower() not in by_name:
            hint = suggest(name, by_name) if by_name else "name your own as module:Name"
            raise ValueError(f"unknown type '{name}'; {hint}")
        return by_name[name.lower()].model_validate({**given, "type": name.lower()})

    return BeforeValidator(expand)


def _typed(value: Any) -> Any:
    """Options that have no schema to convert them."""
    if isinstance(value, dict):
        return {str(key): _typed(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(entry) for entry in value]
    if isinstance(value, Unquoted):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(value)
        return SWITCHES.get(value.lower(), str(value))
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"an option is saved with the config, so it cannot be a {type(value).__name__}")
    return value
