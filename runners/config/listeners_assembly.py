"""From a listeners config to images, perception, games and speakers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from refpop.agents.attribute_speakers import (
    AttributeSpeaker,
    BayesSpeaker,
    RandomSpeaker,
    ReactiveSpeaker,
)
from refpop.agents.embedding_speaker import EmbeddingSpeaker, SpeakerNetwork
from refpop.agents.encoders.attribute_net import AttributeNet
from refpop.agents.encoders.scaling import ScalingOptions
from refpop.agents.encoders.trained import TrainedEncoder
from refpop.agents.encoders.trunks import Vision
from refpop.common.hardware import Hardware, initialising
from refpop.common.progress import Track
from refpop.common.seeds import derive_seed
from refpop.datasets.attributes import with_attributes
from refpop.datasets.imageset import ImageSet
from refpop.envs.attribute.rules import AttributeGame, Flags, Floats, hard_attributes, pool_of
from refpop.populations.games.attribute_training import SpeakerTraining
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.looking import make_images, make_trunk, make_views, reopen_images
from refpop.runners.store.folder import RunFolder, read_json

# Without an LSTM there is far less to learn.
NO_EMBEDDING_SHARE = 0.2


@dataclass
class AttributeParts:
    """Everything that can be checked before any training."""

    config: ListenersConfig
    images: ImageSet
    hard: Flags
    perceptions: dict[str, TrainedEncoder]  # of the speaker and of the listeners

    @classmethod
    def of(
        cls, config: ListenersConfig, hardware: Hardware, track: Track, folder: RunFolder | None = None
    ) -> "AttributeParts":
        if folder and folder.manifest.exists():
            images = reopen_images(config, read_json(folder.manifest), track, folder.path)
        else:
            images = with_attributes(make_images(config, track), config.data.path)
        hard = make_clusters(config, images)
        for split in ("train", "test"):
            pool_of(images, split)
        views = make_views(config, images, hardware)
        options = {"attributes": hard.shape[1], **config.perception.model_dump(exclude={"listener_vision"})}
        perceptions: dict[str, TrainedEncoder] = {}
        for role, changes in (("speaker", config.vision), ("listener", config.perception.listener_vision)):
            if changes is None:
                perceptions[role] = perceptions["speaker"]
                continue
            trunk = make_trunk(Vision(**config.vision_with(changes)), views, config.seed, hardware, track)
            perceptions[role] = TrainedEncoder(
                name=role,
                views=trunk.views,
                options=ScalingOptions(),
                seed=derive_seed(config.seed, role),
                build=partial(AttributeNet, classes=len(images.training_classes), **options),
                recipe=("attributes", options),
                trunk=trunk,
            )
        return cls(config, images, hard, perceptions)

    def scores(self, role: str) -> Floats:
        return self.perceptions[role].raw(np.arange(len(self.images)))

    def game(self, split: str) -> AttributeGame:
        return make_attribute_game(
            self.config, self.images, split, self.scores("speaker"), self.scores("listener")
        )

    def training(self, policy: str) -> SpeakerTraining:
        keys, scoring = self.config.speaker, self.config.evaluation
        updates = max(1, int(keys.updates * NO_EMBEDDING_SHARE)) if policy == "no_embedding" else keys.updates
        return SpeakerTraining(updates, keys.learning_rate, max(scoring.practice_games), scoring.games)


def make_clusters(config: ListenersConfig, images: ImageSet) -> Flags:
    keys = config.listeners
    return hard_attributes(images.attribute_names, keys.by, keys.clusters, keys.hard_share, config.seed)


def make_attribute_game(
    config: ListenersConfig, images: ImageSet, split: str, speaker_scores: Floats, listener_scores: Floats
) -> AttributeGame:
    listeners = make_clusters(config, images), config.listeners.per_cluster
    return AttributeGame(images, split, speaker_scores, listener_scores, *listeners, config.seed)


def make_speaker(config: ListenersConfig, policy: str, game: AttributeGame) -> AttributeSpeaker:
    """Untrained."""
    keys = config.speaker
    epsilons = {
        "epsilon_greedy": keys.epsilon,
        "no_embedding": keys.epsilon,
        "random_sampling": 1,
        "active": None,
    }
    if policy not in epsilons:
        return (
            BayesSpeaker(game)
            if policy == "bayes"
            else {"random": RandomSpeaker, "reactive": ReactiveSpeaker}[policy]()
        )
    with initialising(derive_seed(config.seed, policy)):
        network = SpeakerNetwork(game.attributes, 0 if policy == "no_embedding" else keys.hidden)
    return EmbeddingSpeaker(network, epsilons[policy])
