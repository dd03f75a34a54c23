"""Each encoder is trained whole on one rank, as one process would, and ends up in the cache of rank 0."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from refpop.agents.encoders.trained import TrainedEncoder
from refpop.common.cache import Kind, cache_root, files_of, filled, is_whole
from refpop.common.progress import silent
from refpop.runners.config.encoders import Encoders
from refpop.runners.ranks.crew import Crew, Helper
from refpop.runners.report.terminal import Terminal

T = TypeVar("T")


class Entry(NamedTuple):
    """Of a cache. Its name is a hash of all that went into it, so it means the same in any other."""

    kind: Kind
    name: str

    @classmethod
    def at(cls, folder: Path) -> "Entry":
        return cls(cast(Kind, folder.parent.name), folder.name)

    @property
    def folder(self) -> Path:
        return cache_root() / self.kind / self.name


def train_encoders(crew: Crew, encoders: Encoders, terminal: Terminal) -> None:
    """Any that a helper cannot train is left to rank 0, which meets any real fault itself."""
    every = {number: encoders[number] for number in range(len(encoders.config.population))}
    untrained = {
        number: encoder
        for number, encoder in every.items()
        if isinstance(encoder, TrainedEncoder) and not (encoder.saved_weights or encoder.trunk.saved)
    }
    # Encoders of one kind take about as long as each other, so each kind is dealt round.
    numbers = sorted(untrained, key=lambda number: repr(untrained[number].recipe))
    ranks = len(crew.helpers) + 1
    shares = {rank: numbers[rank::ranks] for rank in crew.helpers if numbers[rank:]}
    # All encoders must stand on the very backbones that the run keeps.
    backbones = {Entry.at(encoder.trunk.weights.parent) for encoder in untrained.values()}
    for rank in shares:
        crew.hand_out({rank: lambda _: _missing(backbones)})
        crew.hand_out({rank: partial(_store, files=_read(crew.collect()[rank]))})
        crew.collect()
    portable = replace(encoders, track=silent)
    crew.hand_out({rank: partial(_train, encoders=portable, numbers=own) for rank, own in shares.items()})
    for number in numbers[::ranks]:
        _entries(untrained[number])
    for rank, (entries, fault) in crew.collect().items():
        for entry in _missing(entries):
            crew.hand_out({rank: partial(_fetch, entry=entry)})
            _store(None, crew.collect()[rank])
        if fault:
            terminal.say(f"Rank 0 takes over encoders that rank {rank} could not train: {fault}")


def _train(helper: Helper, encoders: Encoders, numbers: list[int]) -> tuple[list[Entry], str]:
    def track(items: Iterable[T], total: int, stage: str) -> Iterator[T]:
        for item in items:
            if helper.signal:
                raise InterruptedError("it was asked to stop")
            yield item

    views = encoders.views
    views = views if views.gpu is None else replace(views, gpu=helper.hardware.device.index)
    encoders, entries = replace(encoders, views=views, hardware=helper.hardware, track=track), []
    try:
        for number in numbers:
            entries += _entries(cast(TrainedEncoder, encoders[number]))
    except Exception as error:
        return entries, str(error)
    return entries, ""


def _entries(encoder: TrainedEncoder) -> list[Entry]:
    return [Entry.at(encoder.weights.parent), Entry.at(encoder.folder)]


def _missing(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if not is_whole(entry.folder)]


def _read(entries: Iterable[Entry]) -> dict[Entry, dict[str, bytes]]:
    return {entry: {file.name: file.read_bytes() for file in files_of(entry.folder)} for entry in entries}


def _fetch(_: Helper, entry: Entry) -> dict[Entry, dict[str, bytes]]:
    return _read([entry])


def _store(_: Helper | None, files: Mapping[Entry, Mapping[str, bytes]]) -> None:
    def write(contents: Mapping[str, bytes], folder: Path) -> None:
        for name, content in contents.items():
            (folder / name).write_bytes(content)

    for entry, contents in files.items():
        filled(entry.folder, partial(write, contents))
