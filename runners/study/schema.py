"""A study file: a base config, conditions and seeds."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from refpop.common.errors import InputError, suggest
from refpop.runners.config.listeners_schema import ListenersConfig, kind_of
from refpop.runners.config.newcomer_schema import NewcomerKeys, newcomer_config
from refpop.runners.config.origin import leaves
from refpop.runners.config.reading import find_config, read_tree, validate, with_overrides, with_values
from refpop.runners.config.schema import Config
from refpop.runners.config.sections import Name, OneOrMore, Section
from refpop.runners.config.sources import settled
from refpop.runners.study.figures import check_metrics
from refpop.runners.study.passing import Passed

MANIFEST, MAX_RUNS = "study.json", 10_000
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
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)
    name: Name
    """Its name in the tables. Every other key is a dotted config key, with its value."""


class Study(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # in Python, `control` may be a grid's number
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
    """Table columns. By default `test_accuracy`, `topsim_shared` and `message_entropy`, or rewards."""
    newcomers: tuple[NewcomerKeys, ...] = ()
    """Newcomers that join each finished run."""
    pictures: bool = False
    """Whether each run draws `figures/` and TensorBoard's pictures, which take longer than a small run."""


@dataclass(frozen=True)
class Condition:
    parts: tuple[str, ...]  # one for the listed condition, and one for each axis of the grid
    tree: dict[str, Any]
    varied: tuple[str, ...] = ()  # the keys that it changes, as typed
    labels: Mapping[str, str | None] = field(default_factory=dict)  # what it sets each of those to, in a word
    kind: type[Config] | type[ListenersConfig] = Config

    @property
    def name(self) -> str:
        return "-".join(self.parts) or "base"

    def config(self, seed: int) -> Config | ListenersConfig:
        try:
            tree = with_values(self.tree, {"seed": seed})
            return settled(validate(Config, tree)) if self.kind is Config else validate(ListenersConfig, tree)
        except InputError as error:
            raise InputError(f"condition '{self.name}': {error}") from None


def load_study(
    source: str | Path | dict[str, Any],
    overrides: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
) -> tuple[Study, list[Condition]]:
    """An override or a value changes the study if its key is one of the study's, and else every condition."""
    own = [text for text in overrides if _is_the_studys(text.partition("=")[0])]
    ours = {key: value for key, value in (values or {}).items() if _is_the_studys(key)}
    given = {key: value for key, value in (values or {}).items() if key not in ours}
    keys = source if isinstance(source, dict) else read_tree(source)
    if "base" not in keys and "agents" in keys:
        raise InputError("base: this is one run's config, and a study needs one under base")
    study = validate(Study, with_values(with_overrides(keys, own), ours))
    if any(text.partition("=")[0].strip().lower() == "seed" for text in (*overrides, *given)):
        raise InputError("seed: a study gives each run its seed; set seeds instead")
    base = study.base
    if isinstance(base, str):
        home = Path() if isinstance(source, dict) else find_config(Path(source).expanduser()).parent
        base = read_tree(home / base if (home / base).is_file() else base)
    if not isinstance(base, dict):
        raise InputError("base: should be the path of a config, or hold a config's keys")
    listed = [(entry.name, _dotted(entry.model_extra or {})) for entry in study.conditions]
    axes = [[(name, changes, {k: _label(v) for k, v in changes.items()}) for name, changes in listed]]
    axes = axes * bool(listed) + [
        [(name, _dotted({key: value}), {key: name}) for name, value in _named(key, options)]
        for key, options in study.grid.items()
    ]
    if math.prod(map(len, axes)) * len(study.seeds) > MAX_RUNS:
        raise InputError(f"this study has more than the limit of {MAX_RUNS:,} runs; split it")
    conditions = []
    for choices in itertools.product(*axes):
        tree = base
        for _, changes, _ in choices:
            if "seed" in changes:
                raise InputError("a condition cannot set the seed; list it under seeds")
            tree = with_values(tree, changes)
        varied, before = tuple(getattr(tree, "changes", ())), tree
        tree = with_values(with_overrides(tree, [text for text in overrides if text not in own]), given)
        labels: dict[str, str | None] = {key: None for _, changes in listed for key in changes}
        labels |= {key: label for _, _, named in choices for key, label in named.items()}
        conditions.append(Condition(tuple(name for name, _, _ in choices), tree, varied, labels))
        _check_not_overridden(before, tree)
    kind = kind_of(*(condition.tree for condition in conditions))
    conditions = [replace(condition, kind=kind) for condition in conditions]
    configs = [condition.config(study.seeds[0]) for condition in conditions]
    if kind is ListenersConfig and "metrics" not in study.model_fields_set:
        study = study.model_copy(update={"metrics": _usual_rewards(configs)})
    _check(study, conditions, configs)
    populations = [config for config in configs if isinstance(config, Config)]
    return study, _on_the_same_games(conditions, populations) if populations else conditions


def _is_the_studys(key: str) -> bool:
    return key.strip().lower() in Study.model_fields


def _usual_rewards(configs: Sequence[Config | ListenersConfig]) -> tuple[str, ...]:
    policies = [config.policies for config in configs if isinstance(config, ListenersConfig)]
    if all(len(each) == 1 for each in policies):
        return "validation_reward", "test_reward"
    return tuple(dict.fromkeys(f"{policy}_test_reward" for each in policies for policy in each))


def _check_not_overridden(before: dict[str, Any], after: dict[str, Any]) -> None:
    varied, now = getattr(before, "changes", {}), dict(leaves(after))
    was = dict(leaves(before))
    for key, paths in varied.items():
        if any(str(now.get(path)) != str(was.get(path)) for path in paths):
            raise InputError(f"{key}: the study varies this, and the command sets it for all; leave one out")


def _on_the_same_games(conditions: Sequence[Condition], configs: Sequence[Config]) -> list[Condition]:
    """Where `evaluation` does not name the games, every condition is tested on the hardest of them."""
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


def _dotted(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`train: {steps: 5}` changes that one key, as `train.steps: 5` does. A part is replaced whole."""
    dotted: dict[str, Any] = {}
    for key, value in changes.items():
        known = (ListenersConfig.model_fields | Config.model_fields).get(key)
        merges = isinstance(value, dict) and known and (isinstance(known.default, Section) or key == "game")
        dotted |= {f"{key}.{inner}": entry for inner, entry in value.items()} if merges else {key: value}
    return dotted


def _named(key: str, options: Any) -> list[tuple[str, Any]]:
    if not isinstance(options, dict | list) or not options:
        raise InputError(f"grid.{key}: should be a list of values, or a mapping of names to values")
    if isinstance(options, dict):
        return [(str(getattr(name, "typed", name)), value) for name, value in options.items()]
    return [(_label(value), value) for value in options]


def _label(value: Any) -> str:
    if isinstance(value, Passed):
        return value.name
    if isinstance(value, dict | list):
        return "_".join(map(_label, value.values() if isinstance(value, dict) else value))
    return str(value) if isinstance(value, str) else json.dumps(value)


def _check(
    study: Study, conditions: Sequence[Condition], configs: Sequence[Config | ListenersConfig]
) -> None:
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
    for config, keys in itertools.product(configs, study.newcomers):
        if not isinstance(config, Config):
            raise InputError("newcomers: the attribute game has no population to join; leave them out")
        newcomer_config(config, keys)
    check_metrics(study.metrics, configs, [keys.label for keys in study.newcomers])
