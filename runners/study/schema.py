"""A study file: a base config, conditions and seeds."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from refpop.common.errors import InputError, suggest
from refpop.runners.config.newcomer_schema import NewcomerKeys, newcomer_config
from refpop.runners.config.origin import leaves
from refpop.runners.config.reading import find_config, read_tree, validate, with_overrides, with_values
from refpop.runners.config.schema import Config
from refpop.runners.config.sections import Name, OneOrMore, Section

MAX_RUNS = 10_000
BY_DIFFICULTY = ("other_classes", "uniform", "same_class")


def _seeds(given: Any) -> Any:
    if isinstance(given, int | str) and str(given).isdecimal():
        return range(min(int(given), MAX_RUNS + 1))
    return given


def _listed(given: Any) -> Any:
    """Conditions may also be a mapping from each name to its keys."""
    if isinstance(given, dict) and all(isinstance(keys, dict | None) for keys in given.values()):
        return [{**(keys or {}), "name": getattr(name, "typed", name)} for name, keys in given.items()]
    return given


class ConditionKeys(Section):
    model_config = ConfigDict(extra="allow")
    name: Name
    """Its name in the tables. Every other key is a dotted config key, with its value."""


class Study(Section):
    base: Any
    """A config's keys, or the path of a config file, from the study's own folder."""
    seeds: Annotated[
        tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(_seeds), Field(min_length=1)
    ] = (0, 1, 2)
    """A list, or how many, counted from 0. By default 3."""
    conditions: Annotated[tuple[ConditionKeys, ...], BeforeValidator(_listed)] = ()
    """A list, each entry a `name` and the keys that it changes."""
    grid: dict[str, Any] = {}  # noqa: RUF012
    """Dotted keys, each with a list of values or a mapping of names to values. All combinations are run."""
    control: str | None = None
    """The condition that the others are compared with, seed by seed."""
    metrics: Annotated[tuple[str, ...], OneOrMore] = ("test_accuracy", "topsim_shared", "message_entropy")
    """The tables' columns. By default `test_accuracy`, `topsim_shared` and `message_entropy`."""
    newcomers: tuple[NewcomerKeys, ...] = ()
    """Newcomers that join each finished run."""


@dataclass(frozen=True)
class Condition:
    parts: tuple[str, ...]  # one for the listed condition, and one for each axis of the grid
    tree: dict[str, Any]
    varied: tuple[str, ...] = ()  # the keys that it changes, as typed

    @property
    def name(self) -> str:
        return "-".join(self.parts) or "base"

    def config(self, seed: int) -> Config:
        try:
            return validate(Config, with_values(self.tree, {"seed": seed}))
        except InputError as error:
            raise InputError(f"condition '{self.name}': {error}") from None


def load_study(
    path: str | Path, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None
) -> tuple[Study, list[Condition]]:
    """An override changes the study if its key is one of the study's, and otherwise every condition."""
    own = [text for text in overrides if text.partition("=")[0].strip().lower() in Study.model_fields]
    study = validate(Study, with_overrides(read_tree(path), own))
    if any(text.partition("=")[0].strip().lower() == "seed" for text in overrides):
        raise InputError("seed: a study gives each run its seed; set seeds instead")
    base = study.base
    if isinstance(base, str):
        beside = find_config(Path(path).expanduser()).parent / base
        base = read_tree(beside if beside.is_file() else base)
    if not isinstance(base, dict):
        raise InputError("base: should be the path of a config, or hold a config's keys")
    axes = [[(keys.name, keys.model_extra or {}) for keys in study.conditions]] if study.conditions else []
    axes += [
        [(name, {key: value}) for name, value in _named(key, options)] for key, options in study.grid.items()
    ]
    if math.prod(map(len, axes)) * len(study.seeds) > MAX_RUNS:
        raise InputError(f"this study has more than the limit of {MAX_RUNS:,} runs; split it")
    given = {key: value for key, value in (values or {}).items() if value is not None}
    conditions = []
    for choices in itertools.product(*axes):
        tree = base
        for _, changes in choices:
            if "seed" in changes:
                raise InputError("a condition cannot set the seed; list it under seeds")
            tree = _changed(tree, changes)
        varied, before = tuple(getattr(tree, "changes", ())), tree
        tree = with_values(with_overrides(tree, [text for text in overrides if text not in own]), given)
        conditions.append(Condition(tuple(name for name, _ in choices), tree, varied))
        _check_not_overridden(before, tree)
    _check(study, conditions)
    return study, _on_the_same_games(conditions, study.seeds[0])


def _check_not_overridden(before: dict[str, Any], after: dict[str, Any]) -> None:
    varied, now = getattr(before, "changes", {}), dict(leaves(after))
    was = dict(leaves(before))
    for key, paths in varied.items():
        if any(str(now.get(path)) != str(was.get(path)) for path in paths):
            raise InputError(f"{key}: the study varies this, and the command sets it for all; leave one out")


def _on_the_same_games(conditions: Sequence[Condition], seed: int) -> list[Condition]:
    """Where `evaluation` does not name the games, every condition is tested on the hardest of them."""
    configs = [condition.config(seed) for condition in conditions]
    hardest = {
        "distractors": max(config.test_distractors for config in configs),
        "sampling": max((config.test_sampling for config in configs), key=BY_DIFFICULTY.index),
    }
    made = []
    for condition, config in zip(conditions, configs, strict=True):
        changes = {
            f"evaluation.{key}": value
            for key, value in hardest.items()
            if getattr(config.evaluation, key) is None and getattr(config, f"test_{key}") != value
        }
        made.append(replace(condition, tree=with_values(condition.tree, changes)))
    return made


def _changed(tree: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`train: {steps: 5}` changes that one key, as `train.steps: 5` does. A part is replaced whole."""
    for key, value in changes.items():
        field = Config.model_fields.get(key)
        merges = isinstance(value, dict) and field and (isinstance(field.default, Section) or key == "game")
        tree = with_values(
            tree, {f"{key}.{inner}": entry for inner, entry in value.items()} if merges else {key: value}
        )
    return tree


def _named(key: str, options: Any) -> list[tuple[str, Any]]:
    if not isinstance(options, dict | list) or not options:
        raise InputError(f"grid.{key}: should be a list of values, or a mapping of names to values")
    if isinstance(options, dict):
        return [(str(getattr(name, "typed", name)), value) for name, value in options.items()]
    return [(_label(value), value) for value in options]


def _label(value: Any) -> str:
    if isinstance(value, dict | list):
        return "_".join(map(_label, value.values() if isinstance(value, dict) else value))
    return str(value) if isinstance(value, str) else json.dumps(value)


def _check(study: Study, conditions: Sequence[Condition]) -> None:
    names = [condition.name for condition in conditions]
    listed = {
        "conditions": names,
        "seeds": study.seeds,
        "newcomers": [keys.label for keys in study.newcomers],
    }
    for key, entries in listed.items():
        for entry, uses in Counter(entries).items():
            if uses > 1:
                raise InputError(f"{key}: '{entry}' appears {uses} times; keep one, or name each")
    if study.control is not None and study.control not in names:
        raise InputError(f"control: there is no condition '{study.control}'; {suggest(study.control, names)}")
    for condition in conditions:
        config = condition.config(study.seeds[0])
        for keys in study.newcomers:
            newcomer_config(config, keys)
