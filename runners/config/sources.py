"""`start_from`: the run that an agent is taken from, and the keys that it brings along."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from refpop.common.cache import hash_file, hash_of
from refpop.common.errors import InputError, suggest
from refpop.runners.config.reading import differences, load_config, validate
from refpop.runners.config.schema import AgentKeys, Config, StartFrom
from refpop.runners.store.folder import RunFolder, read_json
from refpop.runners.store.trust import check_trust

PARTS = ("encoder", "sender", "receiver", "learner")
OF_SIGHT = ("encoder", "vision", "components", "standardise")
OF_ROLE = {
    "sender": ("sender", "listener_model", "learner", "sender_losses"),
    "receiver": ("receiver", "receiver_losses"),
}
LEAVE_WEIGHTS_ALONE = ("learner", "sender_losses", "receiver_losses", "vision.sight")
CHANNEL = ("vocab_size", "max_length", "variable_length", "continuous")


@dataclass(frozen=True)
class Source:
    """One agent of another run. Reading it imports none of that run's own parts."""

    start: StartFrom

    @cached_property
    def folder(self) -> RunFolder:
        folder = RunFolder(Path(self.start.run))
        if not folder.manifest.exists() or not folder.checkpoint("best").exists():
            raise InputError(
                f"start_from: '{folder.path}' is not a run of refpop train with a checkpoint; check the path"
            )
        return folder

    @cached_property
    def config(self) -> Config:
        try:
            return load_config(Config, self.folder.config)
        except InputError as error:
            raise InputError(f"start_from: {str(error).removeprefix('start_from: ')}") from None

    @cached_property
    def number(self) -> int:
        name, numbers = self.start.agent, self.config.numbers
        if name not in numbers:
            raise InputError(
                f"start_from: '{self.start.run}' has no agent '{name}'; {suggest(name, numbers)}"
            )
        if self.config.population[numbers[name]][1].player:
            raise InputError(f"start_from: '{name}' is a player without weights; name it under player")
        return numbers[name]

    @property
    def keys(self) -> AgentKeys:
        return self.config.population[self.number][1]

    @property
    def classes(self) -> list[str]:
        """Those that its encoder learned. Found clusters have no names."""
        manifest = read_json(self.folder.manifest)
        if self.keys.start_from:
            return list(manifest["started_from"][self.start.agent]["classes"])
        return ["" if manifest["clusters"] else name for name in manifest["training_classes"]]

    def digest(self) -> str:
        files = [self.folder.checkpoint("best"), *sorted(self.folder.path.glob("encoders/*.safetensors"))]
        return hash_of([_hash_once(file, file.stat().st_ctime_ns) for file in files])

    def defaults(self) -> dict[str, Any]:
        """Its keys, once its run is known to be trusted."""
        check_trust(self.config, self.folder, trust=False)
        return _brought(self.config, self.keys, self.digest())

    def check(self, config: Config, keys: AgentKeys) -> None:
        """Refuse whatever the saved weights would not fit."""
        ours, theirs = _brought(config, keys, ""), self.defaults()
        if theirs["start_from"] != self.start.digest:
            raise InputError(
                f"start_from: the weights in '{self.start.run}' have changed; leave start_from.digest out"
            )
        names = [*OF_SIGHT, *(key for role in {*keys.roles} & {*self.keys.roles} for key in OF_ROLE[role])]
        then, now = (
            {"game": run.game.model_dump(include={*CHANNEL}), **{name: entry[name] for name in sorted(names)}}
            for run, entry in ((self.config, theirs), (config, ours))
        )
        who = f"start_from: '{self.start.agent}' of '{self.start.run}' was trained with"
        for key, old, new in differences(then, now):
            if not key.startswith(LEAVE_WEIGHTS_ALONE):
                remedy = "set the same channel" if key.startswith("game.") else "leave that key out"
                raise InputError(f"{who} {key} {old}, and this run has {new}; {remedy}")
        if keys.listener_model == "told" == self.keys.listener_model and (
            len(config.population) != len(self.config.population)
        ):
            raise InputError(
                f"{who} listener_model told among {len(self.config.population)} agents; keep that many"
            )


def with_sources(tree: dict[str, Any]) -> dict[str, Any]:
    """A config as it was typed, with each source's keys beneath its agent's own.

    A source that cannot be used is passed over: a resumed run does not need it, and `--trust` comes later.
    """

    def defaults(_: int, start: StartFrom) -> dict[str, Any] | None:
        try:
            return Source(start).defaults()
        except InputError:
            return None

    return _filled(tree, defaults)


def settled(config: Config, saved: Config | None = None) -> Config:
    """With every source's keys: as they are now, or as the run that is resumed has `saved` them."""

    def defaults(entry: int, start: StartFrom) -> dict[str, Any] | None:
        if saved is None:
            return Source(start).defaults()
        begun = saved.agents[entry].start_from if entry < len(saved.agents) else None
        return _brought(saved, saved.agents[entry], begun.digest or "") if begun else None

    if not config.typed or not (
        saved or any(k.start_from and not k.start_from.digest for k in config.agents)
    ):
        return config
    complete = validate(Config, _filled(config.typed, defaults))
    complete._origin = config.origin
    return complete


def _filled(
    tree: dict[str, Any], defaults: Callable[[int, StartFrom], dict[str, Any] | None]
) -> dict[str, Any]:
    agents = list(tree["agents"])
    for number, entry in enumerate(agents):
        if not isinstance(entry, dict) or not isinstance(entry.get("start_from"), dict):
            continue
        try:
            start = StartFrom.model_validate(entry["start_from"])
        except ValueError:  # the schema names the fault, and its place
            continue
        if not start.digest and (brought := defaults(number, start)):
            pinned = start.model_dump() | {"digest": brought["start_from"]}
            agents[number] = _beneath(brought, entry) | {"start_from": pinned}
    return tree | {"agents": agents}


def _brought(config: Config, keys: AgentKeys, digest: str) -> dict[str, Any]:
    names = {"roles", *OF_SIGHT, *OF_ROLE["sender"], *OF_ROLE["receiver"]}
    vision = {"train": "last_block", **config.vision_of(keys)}
    return keys.model_dump(mode="json", include=names) | {"vision": vision, "start_from": digest}


def _beneath(brought: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    roles = str(entry.get("roles", brought["roles"])).lower()
    kept = [key for role in brought["roles"] if role in roles for key in OF_ROLE[role]]
    merged = {key: brought[key] for key in ("roles", *OF_SIGHT, *kept)}
    for key in {*PARTS, "vision"} & merged.keys() & entry.keys():
        given = entry[key] if isinstance(entry[key], dict) else {"type": entry[key]}
        given = {name: value for name, value in given.items() if value is not None or name != "type"}
        kind = str(merged[key].get("type")).lower()
        same = str(given.get("type", kind)).lower() == kind
        entry = entry | {key: merged[key] | given if same else entry[key]}
    return merged | entry


@cache
def _hash_once(file: Path, changed: int) -> str:
    """A study reads its configs once for each seed."""
    return hash_file(file)
