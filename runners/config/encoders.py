"""How each of a config's agents sees one set of images."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from refpop.agents.encoders.base import Body, Encoder
from refpop.agents.encoders.features import Features, Precomputed
from refpop.agents.encoders.scaling import ScalingOptions
from refpop.agents.encoders.trained import InheritedEncoder, TrainedEncoder, train_side_by_side
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import ImageSet
from refpop.datasets.views import Views
from refpop.runners.config.looking import make_trunk, make_views
from refpop.runners.config.own_parts import code_digest
from refpop.runners.config.parts import OwnPart, Part
from refpop.runners.config.players import Observations
from refpop.runners.config.schema import AgentKeys, Config
from refpop.runners.config.sources import Source
from refpop.runners.store.folder import RunFolder, read_json


@dataclass
class Encoders:
    """Nothing is computed until it is asked for. With `saved`, weights come from that run folder."""

    config: Config
    views: Views
    hardware: Hardware
    track: Track = silent
    saved: RunFolder | None = None
    begun: RunFolder | None = None  # the run's folder, which may have copies of what agents start from

    @classmethod
    def of(
        cls,
        config: Config,
        images: ImageSet,
        hardware: Hardware,
        track: Track = silent,
        saved: RunFolder | None = None,
    ) -> "Encoders":
        """With the augmented views that training needs."""
        views = make_views(config, images, hardware, at_least=1 + config.train.different_views)
        return cls(config, views, hardware, track, saved)

    @property
    def images(self) -> ImageSet:
        return self.views.images

    def __getitem__(self, agent: int) -> Features:
        if agent not in self._made:
            self._made[agent] = self._features(agent, *self.config.population[agent])
        return self._made[agent]

    @cached_property
    def trunks(self) -> dict[Vision, Trunk]:
        """In the order in which a run folder numbers them."""
        firsts: dict[Vision, int] = {}
        for number, (_, keys) in enumerate(self.config.population):
            firsts.setdefault(self.vision(keys), number)
        return {
            vision: make_trunk(
                vision, self.views, self.config.seed, self.hardware, self.track, self._file("backbone", agent)
            )
            for vision, agent in firsts.items()
        }

    def vision(self, keys: AgentKeys) -> Vision:
        return _vision(self.config, keys)

    @cached_property
    def impartial(self) -> list[Features]:
        """Those whose backbones may stand for all: of the agents with unlimited sight, if there are any."""
        seeing = {
            n: self.vision(keys) for n, (_, keys) in enumerate(self.config.population) if not keys.player
        }
        limited = all(vision.sight for vision in seeing.values())

        def rank(number: int) -> tuple[object, ...]:
            """Pretrained ones come first, and the order of the agents plays no part."""
            (name, keys), vision = self.config.population[number], seeing[number]
            return vision.weights == "none", repr(vision), getattr(keys.encoder, "array", None) or "", name

        return [self[n] for n in sorted(seeing, key=rank) if limited or not seeing[n].sight]

    def prepare(self, numbers: Iterable[int]) -> None:
        """Do at once the work that these agents' encoders would each do when first asked."""
        train_side_by_side([each for n in numbers if isinstance(each := self[n], TrainedEncoder)])

    def files(self, numbers: Iterable[int] | None = None) -> dict[str, Path]:
        """What a run folder needs of the cache, by the name that it has there."""
        files = {}
        for number in range(len(self.config.population)) if numbers is None else numbers:
            if not self.config.population[number][1].player:
                files[f"scaling-{number}"] = self[number].scaling_file
            if isinstance(encoder := self[number], TrainedEncoder):
                files[f"encoder-{number}"] = encoder.weights
                files[_file_name(self.config, "backbone", number)] = encoder.trunk.weights
        return files

    @cached_property
    def _made(self) -> dict[int, Features]:
        return {}

    @cached_property
    def _classes(self) -> int:
        return len(
            read_json(self.saved.manifest)["training_classes"] if self.saved else self.images.training_classes
        )

    def _source(self, number: int) -> Source | None:
        """The run that an agent starts from, until this one has its own copy."""
        start = self.config.population[number][1].start_from
        copied = self.saved or (self.begun and self.begun.weights(f"start-{number}").exists())
        return Source(start) if start and not copied else None

    def _file(self, kind: str, number: int) -> Path | None:
        if source := self._source(number):
            return source.folder.weights(_file_name(source.config, kind, source.number))
        folder = self.saved or (self.begun if self.config.population[number][1].start_from else None)
        return folder.weights(_file_name(self.config, kind, number)) if folder else None

    def _inherited_classes(self, number: int, name: str) -> list[str]:
        if source := self._source(number):
            return source.classes
        folder = cast(RunFolder, self.saved or self.begun)
        return list(read_json(folder.manifest)["started_from"][name]["classes"])

    def _features(self, number: int, name: str, keys: AgentKeys) -> Features:
        concepts = "sender" in keys.roles and not keys.player and keys.sender.load().reads_concepts
        common: dict[str, Any] = {
            "name": name,
            "views": self.views,
            "options": ScalingOptions(keys.components, keys.standardise, concepts),
            "seed": derive_seed(self.config.seed, "encoder", name),
            "saved_scaling": self._file("scaling", number),
        }
        if keys.player:
            return Observations(part=keys.player, **common)
        if self.images.arrays or keys.encoder.type == "precomputed":
            return Precomputed(array=getattr(keys.encoder, "array", None), **common)
        trunk = self.trunks[self.vision(keys)]
        common |= {
            "build": encoder_builder(keys.encoder, self._classes),
            "recipe": encoder_recipe(keys.encoder),
            "trunk": trunk,
            "saved_weights": self._file("encoder", number),
            "views": trunk.views,
        }
        if not keys.start_from:
            return TrainedEncoder(**common)
        classes = self._inherited_classes(number, name)
        return InheritedEncoder(
            classes=classes, rebuild=encoder_builder(keys.encoder, len(classes)), **common
        )


def _vision(config: Config, keys: AgentKeys) -> Vision:
    return Vision(**config.vision_of(keys), origin=(keys.start_from and keys.start_from.digest) or "")


def _file_name(config: Config, kind: str, agent: int) -> str:
    """Backbones are numbered among themselves, as agents share them."""
    if kind != "backbone":
        return f"{kind}-{agent}"
    visions = list(dict.fromkeys(_vision(config, keys) for keys in config.agents))
    return f"{kind}-{visions.index(_vision(config, config.population[agent][1]))}"


def encoder_builder(part: Part, classes: int) -> Callable[[Body], Encoder]:
    build = part.bound()
    return lambda body: build(body, classes)


def encoder_recipe(part: Part) -> object:
    """All that a cached encoder depends on, besides its inputs and its seed."""
    return part.model_dump(), code_digest(part.type) if isinstance(part, OwnPart) else None
