"""Read a config file, apply overrides, and turn any fault into one line."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import ValidationError

from refpop.common.errors import InputError, suggest
from refpop.runners.config.origin import ChangedTree, origin_of
from refpop.runners.config.sections import Key, Section, Unquoted, explain
from refpop.runners.store.migrations import migrated_config

C = TypeVar("C", bound=Section)
# Changing one of these sets aside what the file says of the other.
ALTERNATIVES = {"train.steps": "epochs", "train.epochs": "steps"}
SYNONYMS = {"lr": "learning_rate", "learning_rate": "lr"}
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2_000_000, 20, 200_000


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, so `1e-3` is a number and `no` can be a name."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if node.style or isinstance(text, Key) else Unquoted(text)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a word", problem_mark=key.start_mark)
            key.value = Key((typed := key.value).lower())
            key.value.typed = typed
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges of merges would otherwise double in size at each level.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


def find_config(path: Path) -> Path:
    """The file itself or, for a missing `configs/NAME`, the packaged file of that name."""
    if path.is_file():
        return path
    root = Path(str(files("refpop.configs")))
    shipped = {Path("configs", file.relative_to(root)): file for file in root.rglob("*.yaml")}
    if path in shipped:
        return shipped[path]
    nearby = {str(file) for file in path.parent.glob("*.y*ml")} | set(map(str, shipped))
    raise InputError(f"no config file '{path}'; {suggest(str(path), nearby)}")


def read_tree(path: str | Path) -> dict[str, Any]:
    """A config file as it was typed."""
    file = find_config(Path(path).expanduser())
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"'{file}' is larger than the {MAX_BYTES:,} bytes that a config may have")
    tree = _parse(file.read_bytes(), str(file))
    if not isinstance(tree, dict):
        raise InputError(f"'{file}' should hold keys such as 'seed:', one to a line")
    return migrated_config(tree, file)


def load_config(
    kind: type[C], path: str | Path, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None
) -> C:
    """`overrides` are `a.b=value` texts. `values` set dotted keys as they are, unless they are None."""
    given = {key: value for key, value in (values or {}).items() if value is not None}
    return validate(kind, with_values(with_overrides(read_tree(path), overrides), given))


def with_overrides(tree: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as key=value, such as train.steps=100")
        tree = with_values(tree, {key.strip(): _parse(text, f"--set {key}")})
    return tree


def with_values(tree: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in values.items():
        if key.count(".") > MAX_DEPTH:
            raise InputError(f"a key is nested deeper than the limit of {MAX_DEPTH} levels")
        changed = _with_value(tree, key.split("."), value, key)
        if value is not None and (other := ALTERNATIVES.get(key.lower())):
            changed["train"].pop(other, None)
        tree = ChangedTree(tree, changed, key)
    return tree


def validate(kind: type[C], tree: dict[str, Any]) -> C:
    try:
        if "torch" not in sys.modules:  # most faults can be found before any part is imported
            kind.model_validate(dict(tree), context={"imports": False})
        config = kind.model_validate(dict(tree))
    except ValidationError as error:
        raise InputError(explain(error)) from None
    config._origin = origin_of(tree)
    return config


def _parse(text: bytes | str, source: str) -> Any:
    try:
        return _within_limits(yaml.load(text, _Loader), source)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; use spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "\xa0" in (text.decode(errors="replace") if isinstance(text, bytes) else text):
            hint = "; retype its non-breaking spaces as plain ones"
        raise InputError(f"{source}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: this is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{source}: this is nested deeper than the limit of {MAX_DEPTH} levels") from None


def _within_limits(tree: Any, source: str) -> Any:
    """Anchors let a small file stand for a huge or endless tree."""
    level, count = [tree], 0
    for _ in range(MAX_DEPTH):
        groups = [
            node.values() if isinstance(node, dict) else node
            for node in level
            if isinstance(node, dict | list)
        ]
        if (count := count + sum(map(len, groups))) > MAX_VALUES:
            raise InputError(f"{source}: this holds more than the limit of {MAX_VALUES:,} values")
        if not (level := [child for group in groups for child in group]):
            return tree
    raise RecursionError


def _with_value(tree: Any, keys: list[str], value: Any, whole: str) -> Any:
    """A copy of `tree` with one value replaced, so that what a YAML anchor shares is left alone."""
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(tree, list):
        names = [str(entry.get("name", "")) if isinstance(entry, dict) else "" for entry in tree]
        places = {str(i): i for i in range(len(tree))} | {name: i for i, name in enumerate(names) if name}
        # Keys in a file lose their capitals, and so does a name within one.
        loose = [i for i, name in enumerate(names) if key == "*" or name.lower() == key.lower()]
        if not (chosen := [places[key]] if key in places else loose):
            raise InputError(f"{whole}: there is no entry '{key}'; {suggest(key, places)}")
        return [
            _with_value(entry, rest, value, whole) if i in chosen else entry for i, entry in enumerate(tree)
        ]
    if not isinstance(tree, dict):
        tree = {} if tree is None else {"type": tree}
    others = {name: entry for name, entry in tree.items() if name != SYNONYMS.get(key.lower())}
    return {**others, key.lower(): _with_value(tree.get(key.lower()), rest, value, whole)}


def dump_config(config: Section) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key at which two dumped configs differ, with both values."""
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield path, old, new
