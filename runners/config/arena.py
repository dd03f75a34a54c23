"""One config on one set of images: its agents, its games and its trainer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from refpop.agents.agent import Agent
from refpop.agents.encoders.features import Features, Precomputed
from refpop.agents.encoders.perception import Perception
from refpop.agents.encoders.scaling import Feed
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import ImageSet
from refpop.datasets.views import Views
from refpop.envs.rules import Dealer
from refpop.populations.evaluation import Exam
from refpop.populations.play import Referee
from refpop.populations.schedule import Schedule
from refpop.populations.training import Regimen, Trainer
from refpop.runners.config.assembly import (
    encoder_builder,
    encoder_recipe,
    make_agent,
    make_channel,
    reads_concepts,
)
from refpop.runners.config.looking import make_trunk, make_views
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import USUAL_DISTRACTORS, AgentKeys, Config
from refpop.runners.store.folder import RunFolder, read_json


@dataclass
class Arena:
    """With `saved`, encoders come from that run folder instead of being trained."""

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
    ) -> "Arena":
        views = make_views(config, images, hardware, at_least=1 + config.train.different_views)
        return cls(config, views, hardware, track, saved)

    @property
    def images(self) -> ImageSet:
        return self.views.images

    @cached_property
    def schedule(self) -> Schedule:
        train = self.config.train
        games = train.epochs and train.epochs * len(self.views.training_rows)
        return make_schedule(self.config, math.ceil(games / train.batch_size) if games else train.steps)

    def dealer(self, split: str, device: torch.device | str = "cpu") -> Dealer:
        """Of the training games, or of the validation or test games."""
        images, config = self.images, self.config
        distractors, sampling = config.test_distractors, config.test_sampling
        if split == "train":
            distractors, sampling = config.game.distractors, config.game.sampling
        if distractors == "batch":
            distractors = max(1, min(USUAL_DISTRACTORS, len(images.splits[split]) - 1))
        return Dealer(images.splits[split], images.labels, distractors, sampling, split=split, device=device)

    def exam(self, split: str) -> Exam:
        config, evaluation = self.config, self.config.evaluation
        games = evaluation.test_games if split == "test" else evaluation.validation_games
        seed, device = derive_seed(config.seed, split), self.hardware.device
        return Exam(self.dealer(split), make_channel(config), games, evaluation.practice_games, seed, device)

    def trainer(self, agents: list[Agent], schedule: Schedule | None = None) -> Trainer:
        config, train, device = self.config, self.config.train, self.hardware.device
        regimen = Regimen(
            self.dealer("train", device),
            torch.from_numpy(self.views.rows_of_image).to(device),
            torch.from_numpy(self.views.training_rows).to(device),
            train.different_views,
            train.weight_decay,
            train.max_gradient_norm or math.inf,
        )
        whole_pool = config.game.distractors == "batch"
        practice = config.evaluation.practice_games
        referee = Referee(
            make_channel(config), config.game.length_cost, whole_pool, train.feature_noise, practice
        )
        return Trainer(agents, regimen, referee, schedule or self.schedule, self.hardware, self.newborn)

    def newborn(self, agent: Agent, step: int = 0) -> Agent:
        """An untrained agent like this one, with its table."""
        keys = self.config.population[agent.place][1]
        fresh = make_agent(self.config, agent.name, keys, agent.table, agent.concepts, step)
        return replace(fresh, encoder_kind=agent.encoder_kind)

    def agents(self, places: Sequence[int] | None = None) -> list[Agent]:
        """Untrained, but their encoders are trained and run here unless the cache has them."""
        chosen = range(len(self.perceptions)) if places is None else places
        return [
            self.agent(place, self.perceptions[place].table().to(self.hardware.device)) for place in chosen
        ]

    def agent(self, place: int, table: torch.Tensor) -> Agent:
        (name, keys), perception = self.config.population[place], self.perceptions[place]
        agent = make_agent(self.config, name, keys, table, perception.scaling.concepts)
        return replace(agent, encoder_kind="precomputed") if isinstance(perception, Precomputed) else agent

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
    def perceptions(self) -> list[Features]:
        """One for each agent. None has done any work yet."""
        return [self._perception(place, *entry) for place, entry in enumerate(self.config.population)]

    @cached_property
    def neutral(self) -> Features:
        """Whose backbone stands for all: that of the first agent with unlimited sight, or else the first."""
        limited = [bool(self.vision(keys).sight) for _, keys in self.config.population]
        return self.perceptions[int(np.argmin(limited))]

    def files(self) -> dict[str, Path]:
        """What a run folder needs of the cache, by the name that it has there."""
        files = {}
        for place, perception in enumerate(self.perceptions):
            files[f"scaling-{place}"] = perception.scaling_file
            if isinstance(perception, Perception):
                files[f"encoder-{place}"] = perception.weights
                files[f"backbone-{list(self.trunks.values()).index(perception.trunk)}"] = (
                    perception.trunk.weights
                )
        return files

    @cached_property
    def _classes(self) -> int:
        return len(
            read_json(self.saved.manifest)["training_classes"] if self.saved else self.images.training_classes
        )

    def _file(self, kind: str, number: int) -> Path | None:
        return self.saved.weights(f"{kind}-{number}") if self.saved else None

    def _perception(self, place: int, name: str, keys: AgentKeys) -> Features:
        feed = Feed(keys.components, keys.standardise, reads_concepts(keys))
        seed, scaling = derive_seed(self.config.seed, "encoder", name), self._file("scaling", place)
        if self.images.arrays or keys.encoder.type == "precomputed":
            array = keys.encoder.options.get("array")
            return Precomputed(
                name=name, views=self.views, feed=feed, seed=seed, saved_scaling=scaling, array=array
            )
        trunk = self.trunks[self.vision(keys)]
        return Perception(
            name=name,
            views=trunk.views,
            feed=feed,
            seed=seed,
            saved_scaling=scaling,
            build=encoder_builder(keys.encoder, self._classes),
            recipe=encoder_recipe(keys.encoder),
            trunk=trunk,
            saved_weights=self._file("encoder", place),
        )
