"""`refpop listeners`, from top to bottom: images, perception, then the policies trained and tested."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from refpop.agents.attribute_speakers import (
    AttributeSpeaker,
)
from refpop.agents.embedding_speaker import EmbeddingSpeaker
from refpop.common.hardware import CPU, Hardware
from refpop.common.progress import Track
from refpop.common.seeds import derive_seed
from refpop.common.threads import thread_count
from refpop.envs.attribute.rules import AttributeGame
from refpop.metrics import estimate
from refpop.populations.games.attribute import cluster_embeddings, reward_curve, sample_episodes
from refpop.populations.games.attribute_training import SpeakerTrainer
from refpop.runners.callbacks import Callback
from refpop.runners.config.assembly import make_callbacks
from refpop.runners.config.checks import measure_encoder
from refpop.runners.config.effects import check_effects, idle_keys
from refpop.runners.config.limits import Needs, check_room, estimate_listeners
from refpop.runners.config.listeners_assembly import AttributeParts, make_speaker
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.own_parts import remember
from refpop.runners.loop import Step, finish, follow, start
from refpop.runners.report.board import Board
from refpop.runners.report.figures import as_file, as_pixels
from refpop.runners.report.listeners_figures import chosen_attributes, reward_curves
from refpop.runners.report.terminal import Terminal
from refpop.runners.store.checkpoints import load_checkpoint, save_checkpoint
from refpop.runners.store.folder import RunFolder, read_history, read_json, write_atomically

UPDATES_PER_POINT, UPDATES_PER_CHECKPOINT = 20, 100
PROJECTED, SAMPLE_LISTENERS = 3000, 4


def rehearse_listeners(config: ListenersConfig, folder: RunFolder, terminal: Terminal) -> AttributeParts:
    """Raise whatever would stop the run, before any work."""
    hardware = Hardware.choose(config.device, config.precision)
    parts = AttributeParts.of(config, hardware, terminal.track, folder)
    terminal.introduce(parts.images, hardware)
    for line in check_effects(config, idle_keys(config, parts.images)):
        if not folder.manifest.exists():
            terminal.say(line)
    terminal.say(f"It needs {check_listeners(parts, folder)}")
    return parts


def check_listeners(parts: AttributeParts, folder: RunFolder) -> Needs:
    make_callbacks(parts.config)
    shapes = {each.trunk: measure_encoder(each) for each in dict.fromkeys(parts.perceptions.values())}
    needs = estimate_listeners(parts.config, parts.hard, shapes)
    check_room(needs, CPU.device, folder.path, "use fewer listeners or episodes")
    return needs


def run_listeners(
    config: ListenersConfig, folder: RunFolder, resume: bool, terminal: Terminal
) -> dict[str, Any]:
    """Train, validate, test, and return what `results.json` holds."""
    config = folder.check(config, resume)
    parts = rehearse_listeners(config, folder, terminal)
    with folder.claim(config, resume, parts.images):
        remember(config)
        if folder.results.exists():
            return read_json(folder.results)
        terminal.say(f"Writing to {folder.path}")
        game, callbacks = parts.game("train"), make_callbacks(config)
        perception = {role: _keep_scores(parts, role, folder) for role in parts.perceptions}
        speakers: dict[str, AttributeSpeaker] = {
            policy: make_speaker(config, policy, game) for policy in config.policies
        }
        learners = {name: each for name, each in speakers.items() if isinstance(each, EmbeddingSpeaker)}
        trainer = SpeakerTrainer(
            learners, game, {name: parts.training(name) for name in learners}, config.seed
        )
        _resume(trainer, folder)
        start(callbacks, folder, trainer, speakers, trainer.step)
        with closing(Board(folder, (), 0, trainer.step)) as board:
            _train(trainer, folder, board, callbacks, terminal)
            policies = _score(speakers, parts, board, terminal)
            curves = reward_curves(policies)
            write_atomically(folder.path / "rewards.png", as_file(curves, dpi=150))
            board.picture("rewards", as_pixels(curves), 0)
        results = {"skipped_files": list(parts.images.skipped_files), "steps": trainer.step}
        return finish(callbacks, folder, results | {"perception": perception, "policies": policies})


def _keep_scores(parts: AttributeParts, role: str, folder: RunFolder) -> dict[str, float | None]:
    """Save a module's scores for every image, and report how far they are from the test images' labels."""
    scores, test, file = parts.scores(role), parts.images.splits["test"], io.BytesIO()
    np.save(file, scores)
    write_atomically(folder.path / f"scores-{role}.npy", file.getvalue())
    errors = np.abs(scores[test] - np.asarray(parts.images.attributes)[test])
    return {"mean_absolute_error": None if np.isnan(errors).all() else float(np.nanmean(errors))}


def _resume(trainer: SpeakerTrainer, folder: RunFolder) -> None:
    """Steps that the history lacks are gone through again, which costs a policy that is past them nothing."""
    reached = [max((record["step"] for record in read_history(folder)), default=0)]
    for policy, speaker in trainer.speakers.items():
        if (file := folder.checkpoint(policy)).exists():
            trainer.curves[policy] = load_checkpoint(file, speaker.network, trainer.optimisers[policy])
        if trainer.updates_done(policy) < trainer.training[policy].updates:
            reached.append(trainer.updates_done(policy))
    trainer.step = min(reached)


def training_points(curves: Mapping[str, Mapping[str, Sequence[float]]], step: int) -> dict[str, float]:
    """By tag, each policy's means since the last point. Most steps have none."""
    return {
        f"training_{name}/{policy}": fmean(values[step - UPDATES_PER_POINT : step])
        for policy, readings in (curves.items() if step % UPDATES_PER_POINT == 0 else ())
        for name, values in readings.items()
        if step <= len(values)
    }


def _train(
    trainer: SpeakerTrainer,
    folder: RunFolder,
    board: Board,
    callbacks: Sequence[Callback],
    terminal: Terminal,
) -> None:
    saved = {policy: trainer.updates_done(policy) for policy in trainer.speakers}

    def save() -> None:
        for policy, speaker in trainer.speakers.items():
            file, done = folder.checkpoint(policy), trainer.updates_done(policy)
            if done > saved[policy] or not file.exists():
                save_checkpoint(file, speaker.network, trainer.curves[policy], trainer.optimisers[policy])
                saved[policy] = done

    stride = UPDATES_PER_POINT if thread_count() > 1 else 1

    def steps() -> Iterator[Step]:
        for step in terminal.track(trainer.run(stride), trainer.steps - trainer.step, "Training"):
            yield Step(step, training_points(trainer.curves, step), step % UPDATES_PER_CHECKPOINT == 0)
        save()

    follow(steps(), board, callbacks, save)
    if trainer.step < trainer.steps:
        terminal.say(f"Stopped early, after {trainer.step} of {trainer.steps} updates")


def _score(
    speakers: Mapping[str, AttributeSpeaker], parts: AttributeParts, board: Board, terminal: Terminal
) -> dict[str, Any]:
    test, policies = parts.game("test"), {}
    validation = parts.game("val") if len(parts.images.splits["val"]) >= 2 else None
    for policy, speaker in speakers.items():

        def track(items: Iterable[Any], total: int, stage: str, policy: str = policy) -> Iterable[Any]:
            return terminal.track(items, total, f"{policy}: {stage.lower()}")

        policies[policy] = _test(policy, speaker, test, parts.config, board.writer, track)
        policies[policy]["validation"] = validation and _rewards(
            speaker, validation, "val", parts.config, track
        )
    return policies


def _rewards(
    speaker: AttributeSpeaker, game: AttributeGame, split: str, config: ListenersConfig, track: Track
) -> dict[str, Any]:
    """The mean reward and its 95% interval, by practice games."""
    keys, seed = config.evaluation, derive_seed(config.seed, split)
    scored: dict[str, Any] = {"reward": {}, "interval": {}}
    for games, rewards in reward_curve(
        speaker, game, keys.practice_games, keys.games, keys.episodes, seed, track
    ).items():
        mean, margin = float(rewards.mean()), estimate(rewards).margin or 0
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
