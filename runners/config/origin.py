"""Which keys of a config its user gave, so that none of them is ignored in silence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

KeyPath = tuple[str | int, ...]  # such as ("agents", 0, "encoder", "type")
PARTS = ("encoder", "sender", "receiver", "learner", "pairing", "game")


@dataclass(frozen=True)
class Origin:
    """Configs with equal values are equal, wherever those came from."""

    given: frozenset[KeyPath] = field(default=frozenset(), compare=False)
    # What each `--set`, or each key of a study's condition, changed; by its key as typed.
    changes: Mapping[str, frozenset[KeyPath]] = field(default_factory=dict, compare=False)
    # What the file had where something was changed or taken away.
    replaced: Mapping[KeyPath, Any] = field(default_factory=dict, compare=False)


class ChangedTree(dict[str, Any]):
    """A config as it was typed, which remembers what has been changed in it since."""

    def __init__(self, before: dict[str, Any], after: dict[str, Any], key: str) -> None:
        super().__init__(after)
        old, new, earlier = dict(leaves(before)), dict(leaves(after)), origin_of(before)
        differing = {p for p in old | new if p not in old or p not in new or str(old[p]) != str(new[p])}
        changed = earlier.changes.get(key, frozenset()) | (differing & new.keys())
        self.changes: dict[str, frozenset[KeyPath]] = {**earlier.changes, key: changed}
        self.replaced: dict[KeyPath, Any] = {
            **{path: old.get(path) for path in differing},
            **earlier.replaced,
        }


def origin_of(tree: dict[str, Any]) -> Origin:
    given = frozenset(path for path, _ in leaves(tree))
    return Origin(given, tree.changes, tree.replaced) if isinstance(tree, ChangedTree) else Origin(given)


def leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each value with its path, however it was abbreviated. Only the list of agents is looked into."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from leaves(value, (*path, "learning_rate" if key == "lr" else str(key)))
    elif path == ("agents",) and isinstance(tree, list | tuple):
        for number, entry in enumerate(tree):
            yield from leaves(entry, (*path, number))
    elif tree is not None or path[-1:] in (("components",), ("max_gradient_norm",)):
        yield (*path, "type") if path[-1:] and path[-1] in PARTS else path, tree
