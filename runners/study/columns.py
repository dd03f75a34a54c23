"""The value that each condition has for each key that a study varies, as the columns of its DataFrames."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from refpop.runners.config.own_parts import short_name
from refpop.runners.config.reading import differences
from refpop.runners.config.schema import Setting

Columns = dict[str, dict[str, Any]]  # by condition and key


def columns_of(configs: Mapping[str, Setting], labels: Mapping[str, Mapping[str, str | None]]) -> Columns:
    """Values are read from the checked config, so they have its types, and its default where none was given.

    `labels` are by condition and key. They stand in for a value that is no single number or word.
    """
    dumped = {name: config.model_dump(mode="json") for name, config in configs.items()}
    columns: Columns = {name: {} for name in configs}
    for key in dict.fromkeys(key for given in labels.values() for key in given):
        found = {name: _at(tree, key.split(".")) for name, tree in dumped.items()}
        plain = {name: _plain(value) for name, value in found.items()}
        # Parts that differ only in their options would look the same by their type.
        telling = len({json.dumps(each) for each in plain.values()}) == len(
            set(map(json.dumps, found.values()))
        )
        simple = telling and not any(isinstance(value, dict | list) for value in plain.values())
        for name in configs:
            columns[name][key] = plain[name] if simple else labels[name].get(key)
    return columns


def differing(configs: Mapping[str, Setting]) -> Columns:
    """For a study that did not record its keys: those in which its conditions differ."""
    first, *others = (config.model_dump(mode="json") for config in configs.values())
    keys = [
        key for other in others for key, _, _ in differences(first, other) if key not in ("seed", "device")
    ]
    return columns_of(configs, {name: dict.fromkeys(keys, name) for name in configs})


def _at(tree: Any, keys: Sequence[str]) -> Any:
    if not keys:
        return tree
    key, rest = keys[0].lower(), keys[1:]
    if isinstance(tree, list):
        names = [str(entry.get("name")).lower() if isinstance(entry, dict) else "" for entry in tree]
        return [_at(entry, rest) for i, entry in enumerate(tree) if key in ("*", str(i), names[i])]
    return _at(tree.get("learning_rate" if key == "lr" else key), rest) if isinstance(tree, dict) else None


def _plain(value: Any) -> Any:
    """A part is its type, and a list whose entries agree is that entry."""
    if isinstance(value, list):
        entries = [_plain(entry) for entry in value]
        return value if any(entry != entries[0] for entry in entries) else next(iter(entries), None)
    return short_name(value["type"]) if isinstance(value, dict) and "type" in value else value
