"""Named sets of defaults. A key that a config gives always wins over its recipe."""

from typing import Any

_RECURRENT = {"published": True, "hidden": 256, "embedding": 32}
_PAPER_AGENTS: dict[str, Any] = {
    "game": {"distractors": 5, "vocab_size": 101, "max_length": 10},
    "train": {
        "epochs": 30,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "learning_rate_decay": False,
        "weight_decay": 0,
        "max_gradient_norm": None,
        "feature_noise": 0,
    },
}
_AGENT = {"components": None, "standardise": False}
_PLAYERS: dict[str, Any] = {
    "lstm": _RECURRENT,
    "gru": _RECURRENT,
    "lsa": _RECURRENT,
    "one_symbol": {"published": True},
}
_PAPER_VISION: dict[str, Any] = {
    "data": {"views": 30},
    "vision": {"backbone": "resnet50.tv_in1k", "train": "whole"},
}
_ENCODERS: dict[str, Any] = {
    "convnet": {"published": True, "epochs": 5, "learning_rate": 1e-2},
    "concept_whitening": {"published": True, "epochs": 10, "learning_rate": 1e-2},
    "protopnet": {"published": True, "epochs": 20, "learning_rate": 1e-5},
}


def with_recipe(tree: dict[str, Any]) -> dict[str, Any]:
    """A config as it was typed, with its recipe's keys beneath its own."""
    recipe = str(tree.get("recipe")).lower()
    if recipe not in ("paper", "paper_agents") or not isinstance(tree.get("agents"), list | tuple):
        return tree
    whole = recipe == "paper"
    sections = _PAPER_AGENTS | (_PAPER_VISION if whole else {})
    if isinstance(train := tree.get("train"), dict) and train.get("steps") is not None:
        sections["train"] = sections["train"] | {"epochs": None}
    game = tree.get("game")
    if (
        not isinstance(game, dict | None)
        or ":" in str((game or {}).get("type"))
        or callable((game or {}).get("type"))
    ):
        sections["game"] = {key: value for key, value in sections["game"].items() if key != "distractors"}
    merged = {name: _beneath(defaults, tree.get(name)) for name, defaults in sections.items()}
    return tree | merged | {"agents": [_agent(entry, _ENCODERS if whole else {}) for entry in tree["agents"]]}


def _agent(entry: Any, encoders: dict[str, Any]) -> Any:
    if not isinstance(entry := _beneath(_AGENT, entry), dict):
        return entry
    for key, first, options in (
        ("sender", "lstm", _PLAYERS),
        ("receiver", "lstm", _PLAYERS),
        ("encoder", "convnet", encoders),
    ):
        part = entry[key] if isinstance(entry.get(key), dict) else {"type": entry.get(key)}
        entry[key] = options.get(str(part.get("type") or first).lower(), {}) | part
    return entry


def _beneath(defaults: dict[str, Any], given: Any) -> Any:
    return defaults | (given or {}) if isinstance(given, dict | None) else given
