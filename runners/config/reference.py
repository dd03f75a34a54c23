"""Tables of keys, read off the schemas and the parts. `make docs` writes them into the manual."""

import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.parts import KINDS, Part, keys_of, kind_of, options_of
from refpop.runners.config.schema import AgentKeys, Config, Setting, VisionKeys
from refpop.runners.study.schema import Study

BEGIN, END = "<!-- make docs writes from here -->\n", "<!-- to here -->\n"
Fields = Mapping[str, FieldInfo]
SEE = {
    "data": "[images](images.md)",
    "vision": "[encoders](encoders.md)",
    "game": "[the game](game.md)",
    "pairing": "[who meets whom](populations.md#who-meets-whom)",
    "generations": "[generations](populations.md#generations)",
    "newcomers": "[newcomers](finished-runs.md#newcomers)",
}


def reference_of(part: Callable[..., Any], kind: str | None = None) -> str:
    """A Markdown table of a part's options, built in or your own.

    A class shows its kind by its base. For a function, `kind` is its key, such as `pairing` or `metrics`.
    """
    return _table(options_of(part, kind or kind_of(part)).model_fields)


def pages() -> dict[str, str]:
    """What stands between the marks of each page."""
    own = {key: each for key, each in ListenersConfig.model_fields.items() if key not in Setting.model_fields}
    blocks = {
        "config.md": ["## Top level", *_section(Config.model_fields, "", 2)],
        "listeners.md": _section(own, "", 3),
        "studies.md": _section(Study.model_fields, "", 3),
    }
    return {page: "\n" + "\n\n".join(each) + "\n\n" for page, each in blocks.items()}


def rewritten(text: str, tables: str) -> str:
    return text.partition(BEGIN)[0] + BEGIN + tables + END + text.partition(END)[2]


def _section(fields: Fields, path: str, depth: int) -> Iterator[str]:
    yield _table(fields)
    for key, field in fields.items():
        model, name = _model_in(field.annotation), path + key
        if model and issubclass(model, Part):
            yield from _parts(key, depth) if key in KINDS else ()
        elif model and (model is not VisionKeys or depth == 2):
            listed = get_origin(field.annotation) is tuple
            yield f"{'#' * depth} {'An entry of ' * listed}`{name}`"
            yield from [f"See {SEE[name]}."] if name in SEE else []
            yield from _section(model.model_fields, "" if model is AgentKeys else f"{name}.", max(depth, 3))


def _parts(kind: str, depth: int) -> Iterator[str]:
    """Built-in parts of one kind whose options are the same share a table."""
    common = KINDS[kind].keys.model_fields
    if shared := {key: field for key, field in common.items() if key != "type"}:
        yield from (f"{'#' * depth} `{kind}`", f"See {SEE[kind]}. Every `type` has:")
        yield from _section(shared, f"{kind}.", 3)
    alike: dict[str, list[str]] = {}
    for name in KINDS[kind].built_in:
        if own := {key: each for key, each in keys_of(kind, name).model_fields.items() if key not in common}:
            alike.setdefault(_table(own), []).append(name)
    for table, names in alike.items():
        yield from ("### " + ", ".join(f"`{name}`" for name in [f"{kind}: {names[0]}", *names[1:]]), table)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _table(fields: Fields) -> str:
    rows = ["| key | default | meaning |", "| --- | --- | --- |"]
    for key, field in fields.items():
        meaning = field.description or "See below." * bool(_model_in(field.annotation))
        cells = f"`{key}`", _default(key, field), " ".join(meaning.split())
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows)


def _default(key: str, field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if value is None and field.validate_default and key in KINDS:
        value = next(iter(KINDS[key].built_in))
    if isinstance(value, tuple | list) and value:
        return f"`[{', '.join(map(str, value))}]`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value}`" if isinstance(value, str | int | float) else ""


if __name__ == "__main__":
    for page, tables in pages().items():
        file = Path(sys.argv[1], page)
        file.write_text(rewritten(file.read_text(encoding="utf-8"), tables), encoding="utf-8")
