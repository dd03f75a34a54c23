"""Parts by name. A part's keys, with their defaults and help, are read off its own signature."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    model_validator,
)

from refpop.common.errors import InputError, suggest
from refpop.common.options import NamePairs, NonNegative, Share
from refpop.runners.config.own_parts import import_path_of, load_part
from refpop.runners.config.sections import Section, explain, typed

USUAL_DISTRACTORS = 5
SUPPLIED = {("game", "test_distractors"), ("game", "test_sampling"), ("sender", "concepts")}


class Part(Section):
    """A part chosen by `type`. Its other keys are those of its kind, and its own options."""

    kind: ClassVar[str]
    type: str

    @property
    def options(self) -> dict[str, Any]:
        common = EncoderKeys if isinstance(self, EncoderKeys) else KINDS[self.kind].keys
        return self.model_dump(exclude=set(common.model_fields))

    def load(self) -> Any:
        """The class or function that `type` names."""
        return resolve_name(f"refpop.{KINDS[self.kind].built_in[self.type]}")

    def bound(self) -> "partial[Any]":
        """That, with its options filled in."""
        return partial(self.load(), **self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class was made on the spot, so pickle could not find it."""
        return expand, (self.kind, self.model_dump())


class OwnPart(Part):
    """A user's part, by import path. It is not imported, nor are its options checked, until it is used."""

    model_config = ConfigDict(extra="allow")

    def load(self) -> Any:
        base = KINDS[self.kind].base
        return load_part(self.type, self.kind, resolve_name(f"refpop.{base}") if base else None)

    def bound(self) -> "partial[Any]":
        part, where = self.load(), f"{self.kind} '{self.type}'"
        schema = options_of(part, self.kind)
        try:
            options = schema.model_validate(self.options)
        except ValidationError as error:
            known = ", ".join(
                key if field.is_required() else f"{key}={field.default!r}"
                for key, field in schema.model_fields.items()
            )
            fault = explain(error).partition("; choose from")[0]
            raise InputError(f"{where}: {fault} (its options: {known or 'none'})") from None
        return partial(part, **{key: value for key, value in options if key in self.options})


class EncoderKeys(Part):
    published: bool = False
    """Build and train it as [the paper](paper.md#the-paper-recipe) did."""

    def load(self) -> Any:
        kind = super().load()
        return resolve_name("refpop.agents.encoders.published:PUBLISHED")[kind] if self.published else kind


class PairingKeys(Part):
    held_out: NamePairs = ()
    """`[sender, receiver]` pairs that never meet before the test."""


class GameKeys(Part):
    vocab_size: Annotated[int, Field(ge=2, le=10_000)] = 100
    """Symbols, end-of-message included."""
    max_length: Annotated[int, Field(ge=1, le=100)] = 10
    """Most symbols in a message."""
    variable_length: bool = True
    """Whether symbol 0 ends a message."""
    length_cost: NonNegative = 0.0
    """Added to the sender's cost for each symbol."""
    noise: Share = 0.0
    """The chance that a word arrives as a uniformly drawn one, in training and in tests."""
    continuous: bool = False
    """Send `max_length` vectors of `vocab_size` real numbers: an upper reference. Learners play no part."""

    @model_validator(mode="before")
    @classmethod
    def _a_number_by_class(cls, given: Any) -> Any:
        by_class = (
            "distractors" in cls.model_fields and str(given.get("sampling", "uniform")).lower() != "uniform"
        )
        return {"distractors": USUAL_DISTRACTORS} | given if by_class else given

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.length_cost and not self.variable_length:
            raise ValueError("fixed-length messages cannot shorten by length_cost; set variable_length: true")
        if self.continuous and (self.noise or self.length_cost):
            raise ValueError("noise and length_cost need symbols; set continuous: false")
        return self


@dataclass(frozen=True)
class Kind:
    arguments: int  # how many come before the options
    built_in: Mapping[str, str]  # the first is the default
    base: str | None = None
    keys: type[Part] = Part  # that every part of the kind has


KINDS = {
    "game": Kind(
        1,
        {"discrimination": "populations.games.discrimination:Discrimination"},
        "populations.games.base:Game",
        GameKeys,
    ),
    "pairing": Kind(
        4,
        {
            "round_robin": "populations.graphs:in_turn",
            "random": "populations.graphs:at_random",
            "fixed": "populations.graphs:fixed",
            "ring": "populations.graphs:ring",
            "small_world": "populations.graphs:small_world",
            "communities": "populations.graphs:communities",
            "edges": "populations.graphs:listed_edges",
        },
        keys=PairingKeys,
    ),
    "encoder": Kind(
        2,
        {
            "convnet": "agents.encoders.convnet:ConvNet",
            "protopnet": "agents.encoders.protopnet:ProtoPNet",
            "concept_whitening": "agents.encoders.concept_whitening:ConceptWhitening",
            "precomputed": "agents.encoders.features:Precomputed",
        },
        "agents.encoders.base:Encoder",
    ),
    "sender": Kind(
        2,
        {
            "lstm": "agents.senders:RecurrentSender",
            "gru": "agents.senders:GRUSender",
            "transformer": "agents.transformers:TransformerSender",
            "lsa": "agents.concept_senders:LatentAttentionSender",
            "one_symbol": "agents.concept_senders:OneSymbolSender",
        },
        "agents.senders:Sender",
    ),
    "receiver": Kind(
        2,
        {
            "lstm": "agents.receivers:RecurrentReceiver",
            "gru": "agents.receivers:GRUReceiver",
            "transformer": "agents.transformers:TransformerReceiver",
        },
        "agents.receivers:Receiver",
    ),
    "learner": Kind(
        0,
        {"gumbel": "agents.learners:Gumbel", "reinforce": "agents.learners:Reinforce"},
        "agents.learners:Learner",
    ),
    "losses": Kind(1, {}),
    "player": Kind(1, {}),
    "metrics": Kind(1, {}),
    "callbacks": Kind(0, {}),
}


def kind_of(part: Any) -> str:
    for name, kind in KINDS.items():
        if kind.base and isinstance(part, type) and issubclass(part, resolve_name(f"refpop.{kind.base}")):
            return name
    raise InputError(f"kind: say what {part!r} is, as one of {', '.join(KINDS)}")


def options_of(part: Callable[..., Any], kind: str, base: type[Section] = Section) -> Any:
    """The schema of a class's or a function's options. `**options` pass on to the class that it extends."""
    fields: dict[str, Any] = {}
    builders = [vars(each)["__init__"] for each in getattr(part, "__mro__", ()) if "__init__" in vars(each)]
    for number, builder in enumerate(builders or [part]):
        module = str(getattr(builder, "__module__", "torch."))  # `object.__init__` has none
        if number and module.startswith("torch."):
            break
        try:
            parameters = list(inspect.signature(builder, eval_str=True).parameters.values())
        except (NameError, TypeError):  # an annotation that only a type checker can follow
            parameters = list(inspect.signature(builder).parameters.values())
        positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        for each in positional[bool(builders) + KINDS[kind].arguments :] + [
            p for p in parameters if p.kind is p.KEYWORD_ONLY
        ]:
            ours = module.startswith("refpop.")
            wanted, field = _field(each, own=not ours)
            # Our own arguments without help are no keys: refpop supplies them.
            supplied = not field.description if ours else (kind, each.name) in SUPPLIED
            if not supplied:
                fields.setdefault(each.name, (wanted, field))
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            return create_model(
                "Options", __base__=base, __config__=ConfigDict(arbitrary_types_allowed=True), **fields
            )
    return create_model(
        "Options", __base__=base, __config__=ConfigDict(arbitrary_types_allowed=True, extra="allow"), **fields
    )


def _is_annotated(wanted: Any) -> bool:
    return get_origin(wanted) is Annotated or any(map(_is_annotated, get_args(wanted)))


def _field(parameter: inspect.Parameter, own: bool) -> tuple[Any, Any]:
    """A text among the annotations is the help. Unannotated options are passed on as they were typed."""
    wanted = parameter.annotation
    helps = (
        [note for note in get_args(wanted)[1:] if isinstance(note, str)]
        if get_origin(wanted) is Annotated
        else []
    )
    default = ... if parameter.default is parameter.empty else parameter.default
    # A plain hint is often loose, like `rate: int = 0`, so only an `Annotated` one is held to.
    unknown = wanted is parameter.empty or isinstance(wanted, str) or (own and not _is_annotated(wanted))
    return Any if unknown else wanted, Field(default, description=helps[-1] if helps else None)


@cache
def keys_of(kind: str, name: str | None) -> type[Part]:
    """The schema of a built-in part, or without a name, of any part of the user's."""
    common = KINDS[kind].keys
    if name is None:
        keys = create_model("Own", __base__=(OwnPart,) if common is Part else (OwnPart, common))
    else:
        base = EncoderKeys if kind == "encoder" and name != "precomputed" else common
        keys = options_of(resolve_name(f"refpop.{KINDS[kind].built_in[name]}"), kind, base)
    keys.kind = kind
    return keys


def expand(kind: str, given: Any, imports: bool = True) -> Part:
    """A part is a name, an import path, an object, or a mapping whose `type` defaults to the first name."""
    built_in = KINDS[kind].built_in
    given = given if isinstance(given, dict) else {"type": given}
    name = given.get("type") or next(iter(built_in), "")
    if not isinstance(name, str) or ":" in name:
        common = KINDS[kind].keys.model_fields
        keys = {key: value if key in common else typed(value) for key, value in given.items()}
        return keys_of(kind, None).model_validate(
            keys | {"type": name if isinstance(name, str) else import_path_of(name)}
        )
    if name.lower() not in built_in:
        hint = suggest(name, built_in) if built_in else "name your own as module:Name"
        raise ValueError(f"unknown type '{name}'; {hint}")
    return keys_of(kind, name.lower() if imports else None).model_validate({**given, "type": name.lower()})


def part_of(kind: str) -> BeforeValidator:
    """For a field of this kind. Under the context `imports: False`, built-in parts' options go unchecked."""

    def read(given: Any, info: ValidationInfo) -> Part:
        return expand(kind, given, (info.context or {}).get("imports", True))

    return BeforeValidator(read)
