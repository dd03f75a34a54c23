"""How each of a config's agents sees one set of images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from refpop.agents.encoders.base import Body, Encoder
from refpop.agents.encoders.features import Features, Precomputed
from refpop.agents.encoders.scaling import ScalingOptions
from refpop.agents.encoders.trained import TrainedEncoder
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
from refpop.runners.store.folder import RunFolder, read_json


@dataclass
class Encoders:
    """Nothing is computed until it is asked for. With `saved`, weights come from that run folder."""

    config: Config
    views: Views
    hardware: Hardware
    track: Track = silent
    saved: RunFolder | None = None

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
        visions = dict.fromkeys(self.vision(keys) for keys in self.config.agents)
        return {
            vision: make_trunk(
                vision,
                self.views,
                self.config.seed,
                self.hardware,
                self.track,
                self._file("backbone", number),
            )
            for number, vision in enumerate(visions)
        }

    def vision(self, keys: AgentKeys) -> Vision:
        return Vision(**self.config.vision_with(keys.vision))

    @cached_property
    def impartial(self) -> list[Features]:
        """Those whose backbones may stand for all: of the agents with unlimited sight, if there are any."""
        seeing = {
            n: bool(self.vision(keys).sight)
            for n, (_, keys) in enumerate(self.config.population)
            if not keys.player
        }
        return [self[number] for number, limited in seeing.items() if limited == min(seeing.values())]

    def files(self) -> dict[str, Path]:
        """What a run folder needs of the cache, by the name that it has there."""
        files = {}
        for number, (_, keys) in enumerate(self.config.population):
            if not keys.player:
                files[f"scaling-{number}"] = self[number].scaling_file
            if isinstance(encoder := self[number], TrainedEncoder):
                files[f"encoder-{number}"] = encoder.weights
                files[f"backbone-{list(self.trunks.values()).index(encoder.trunk)}"] = encoder.trunk.weights
        return files

    @cached_property
    def _made(self) -> dict[int, Features]:
        return {}

    @cached_property
    def _classes(self) -> int:
        return len(
            read_json(self.saved.manifest)["training_classes"] if self.saved else self.images.training_classes
        )

    def _file(self, kind: str, number: int) -> Path | None:
        return self.saved.weights(f"{kind}-{number}") if self.saved else None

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
        return TrainedEncoder(
            build=encoder_builder(keys.encoder, self._classes),
            recipe=encoder_recipe(keys.encoder),
            trunk=trunk,
            saved_weights=self._file("encoder", number),
            **common | {"views": trunk.views},
        )


def encoder_builder(part: Part, classes: int) -> Callable[[Body], Encoder]:
    build = part.bound()
    return lambda body: build(body, classes)


def encoder_recipe(part: Part) -> object:
    """All that a cached encoder depends on, besides its inputs and its seed."""
    return part.model_dump(), code_digest(part.type) if isinstance(part, OwnPart) else None
