"""`refpop listeners`, from top to bottom: images, perception, then each policy trained and tested."""

import io
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from refpop.agents.attribute_speakers import AttributeSpeaker, BayesSpeaker, RandomSpeaker, ReactiveSpeaker
from refpop.agents.embedding_speaker import EmbeddingSpeaker, SpeakerNetwork
from refpop.agents.encoders.attribute_net import AttributeNet
from refpop.agents.encoders.scaling import ScalingOptions
from refpop.agents.encoders.trained import TrainedEncoder
from refpop.agents.encoders.trunks import Vision
from refpop.common.errors import InputError
from refpop.common.hardware import CPU, Hardware, initialising
from refpop.common.progress import Track
from refpop.common.seeds import derive_seed
from refpop.datasets.attributes import with_attributes
from refpop.datasets.imageset import ImageSet
from refpop.envs.attribute.rules import AttributeGame, Flags, Scores, hard_attributes, pool_of
from refpop.populations.attribute_evaluation import cluster_embeddings, reward_curve, sample_episodes
from refpop.populations.attribute_training import Course, optimiser_for, train_speaker
from refpop.runners.config.checks import measure_encoder
from refpop.runners.config.effects import check_effects, idle_keys
from refpop.runners.config.limits import check_room, estimate_listeners
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.looking import make_images, make_trunk, make_views, reopen_images
from refpop.runners.interrupts import deferred_interrupt
from refpop.runners.report.events import fresh_writer
from refpop.runners.report.figures import as_file, as_pixels
from refpop.runners.report.listeners_figures import chosen_attributes, reward_curves
from refpop.runners.report.terminal import Terminal
from refpop.runners.store.checkpoints import load_checkpoint, save_checkpoint
from refpop.runners.store.folder import RunFolder, read_json, write_atomically, write_json

UPDATES_PER_POINT, UPDATES_PER_CHECKPOINT = 20, 100
PROJECTED, SAMPLE_LISTENERS = 3000, 4
# Without an LSTM there is far less to learn.
NO_EMBEDDING_SHARE = 0.2


@dataclass
class Setup:
    """Everything that can be checked before any training."""

    config: ListenersConfig
    images: ImageSet
    hard: Flags
    perceptions: dict[str, TrainedEncoder]  # of the speaker and of the listeners

    @classmethod
    def of(
        cls, config: ListenersConfig, hardware: Hardware, track: Track, folder: RunFolder | None = None
    ) -> "Setup":
        keys = config.listeners
        if folder and folder.manifest.exists():
            images = reopen_images(config, read_json(folder.manifest), track, folder.path)
        else:
            images = with_attributes(make_images(config, track), config.data.path)
        hard = hard_attributes(images.attribute_names, keys.by, keys.clusters, keys.hard_share, config.seed)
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

    def scores(self, role: str) -> Scores:
        return self.perceptions[role].raw(np.arange(len(self.images)))

    def game(self, split: str) -> AttributeGame:
        scores, config = (self.scores("speaker"), self.scores("listener")), self.config
        return AttributeGame(
            self.images, split, *scores, self.hard, config.listeners.per_cluster, config.seed
        )

    def speaker(self, policy: str, game: AttributeGame) -> AttributeSpeaker:
        """Untrained."""
        keys = self.config.speaker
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
        with initialising(derive_seed(self.config.seed, policy)):
            network = SpeakerNetwork(game.attributes, 0 if policy == "no_embedding" else keys.hidden)
        return EmbeddingSpeaker(network, epsilons[policy])

    def course(self, policy: str) -> Course:
        keys, scoring = self.config.speaker, self.config.evaluation
        updates = max(1, int(keys.updates * NO_EMBEDDING_SHARE)) if policy == "no_embedding" else keys.updates
        return Course(updates, keys.learning_rate, max(scoring.practice_games), scoring.games)


def rehearse_listeners(config: ListenersConfig, folder: RunFolder, terminal: Terminal) -> Setup:
    """Raise whatever would stop the run, before any work."""
    hardware = Hardware.choose(config.device, config.precision)
    setup = Setup.of(config, hardware, terminal.track, folder)
    terminal.introduce(setup.images, hardware)
    for line in check_effects(config, idle_keys(config, setup.images)):
        if not folder.manifest.exists():
            terminal.say(line)
    shapes = {each.trunk: measure_encoder(each) for each in dict.fromkeys(setup.perceptions.values())}
    needs = estimate_listeners(config, setup.hard, shapes)
    check_room(needs, CPU.device, folder.path, "use fewer listeners or episodes")
    terminal.say(f"It needs {needs}")
    return setup


def run_listeners(
    config: ListenersConfig, folder: RunFolder, resume: bool, terminal: Terminal
) -> dict[str, Any]:
    """Train, validate, test, and return what `results.json` holds."""
    config = folder.check(config, resume)
    setup = rehearse_listeners(config, folder, terminal)
    images = setup.images
    with folder.claim(config, resume, images):
        if folder.results.exists():
            return read_json(folder.results)
        terminal.say(f"Writing to {folder.path}")
        training, test = setup.game("train"), setup.game("test")
        validation = setup.game("val") if len(images.splits["val"]) >= 2 else None
        perception = {role: _keep_scores(setup, role, folder) for role in setup.perceptions}
        policies: dict[str, Any] = {}
        with closing(fresh_writer(folder)) as writer:
            for policy in config.policies:

                def track(
                    items: Iterable[Any], total: int, stage: str, policy: str = policy
                ) -> Iterable[Any]:
                    return terminal.track(items, total, f"{policy}: {stage.lower()}")

                speaker = setup.speaker(policy, training)
                if isinstance(speaker, EmbeddingSpeaker):
                    _train(policy, speaker, training, setup, folder, writer, track)
                policies[policy] = _test(policy, speaker, test, config, writer, track)
                policies[policy]["validation"] = validation and _rewards(
                    speaker, validation, "val", config, track
                )
            curves = reward_curves(policies)
            write_atomically(folder.path / "rewards.png", as_file(curves, dpi=150))
            writer.add_image("rewards", as_pixels(curves), dataformats="HWC")
        write_json(
            folder.results,
            {"skipped_files": list(images.skipped_files), "perception": perception, "policies": policies},
        )
        return read_json(folder.results)


def _keep_scores(setup: Setup, role: str, folder: RunFolder) -> dict[str, float | None]:
    """Save a module's scores for every image, and report how far they are from the test images' labels."""
    scores, test, file = setup.scores(role), setup.images.splits["test"], io.BytesIO()
    np.save(file, scores)
    write_atomically(folder.path / f"scores-{role}.npy", file.getvalue())
    errors = np.abs(scores[test] - np.asarray(setup.images.attributes)[test])
    return {"mean_absolute_error": None if np.isnan(errors).all() else float(np.nanmean(errors))}


def _train(
    policy: str,
    speaker: EmbeddingSpeaker,
    game: AttributeGame,
    setup: Setup,
    folder: RunFolder,
    writer: SummaryWriter,
    track: Track,
) -> None:
    """Goes on from the policy's checkpoint, which also holds its curves."""
    course, file, optimiser = setup.course(policy), folder.checkpoint(policy), optimiser_for(speaker)
    curves: dict[str, list[float]] = {"value_error": [], "reward": []}
    if file.exists():
        curves = load_checkpoint(file, speaker.network, optimiser)

    def show(done: int) -> None:
        for name, values in curves.items() if done % UPDATES_PER_POINT == 0 else ():
            writer.add_scalar(
                f"training_{name}/{policy}", fmean(values[done - UPDATES_PER_POINT : done]), done
            )

    start, seed = len(curves["reward"]), derive_seed(setup.config.seed, policy)
    for done in range(1, start + 1):
        show(done)
    updates = train_speaker(speaker, optimiser, game, course, seed, start)
    with deferred_interrupt() as interrupted:
        for done, readings in enumerate(track(updates, course.updates - start, "Training"), start + 1):
            if not np.isfinite(readings["value_error"]):
                raise InputError(f"the loss of '{policy}' is not finite; lower speaker.learning_rate")
            for name, value in readings.items():
                curves[name].append(value)
            show(done)
            stopping = interrupted.is_set()
            if stopping or done % UPDATES_PER_CHECKPOINT == 0 or done == course.updates:
                save_checkpoint(file, speaker.network, curves, optimiser)
            if stopping:
                break


def _rewards(
    speaker: AttributeSpeaker, game: AttributeGame, split: str, config: ListenersConfig, track: Track
) -> dict[str, Any]:
    """The mean reward and its 95% interval, by practice games."""
    keys, seed = config.evaluation, derive_seed(config.seed, split)
    scored: dict[str, Any] = {"reward": {}, "interval": {}}
    for games, rewards in reward_curve(
        speaker, game, keys.practice_games, keys.games, keys.episodes, seed, track
    ).items():
        mean, margin = float(rewards.mean()), 1.96 * float(rewards.std(ddof=1)) / len(rewards) ** 0.5
        scored["reward"][games], scored["interval"][games] = mean, [mean - margin, mean + margin]
    return scored


def _test(
    policy: str,
    speaker: AttributeSpeaker,
    game: AttributeGame,
    config: ListenersConfig,
    writer: SummaryWriter,
    track: Track,
) -> dict[str, Any]:
    keys, seed = config.evaluation, derive_seed(config.seed, "test")
    scored: dict[str, Any] = _rewards(speaker, game, "test", config, track) | {"vi": None, "vi_random": None}
    for games, mean in scored["reward"].items():
        writer.add_scalar(f"reward_by_practice_games/{policy}", mean, games)
    longest = max(keys.practice_games)
    if found := cluster_embeddings(speaker, game, longest, keys.cluster_episodes, seed, track):
        scored |= {"vi": found.vi, "vi_random": found.vi_random}
        labels = [f"cluster {cluster}" for cluster in found.clusters[:PROJECTED]]
        writer.add_embedding(found.embeddings[:PROJECTED], labels, tag=policy)
        figure = chosen_attributes(game, *sample_episodes(speaker, game, longest, SAMPLE_LISTENERS, seed))
        writer.add_image(f"chosen_attributes/{policy}", as_pixels(figure), dataformats="HWC")
    return scored
