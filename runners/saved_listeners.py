"""Open a run of the attribute game from Python."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from refpop.agents.embedding_speaker import EmbeddingSpeaker
from refpop.common.errors import InputError, suggest
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import ImageSet
from refpop.envs.attribute.rules import Floats
from refpop.populations.games.attribute import sample_episodes
from refpop.runners.config.listeners_assembly import make_attribute_game, make_speaker
from refpop.runners.config.listeners_schema import ListenersConfig, kind_of
from refpop.runners.config.looking import reopen_images
from refpop.runners.config.reading import load_config, read_tree
from refpop.runners.frames import check_split, curve_rows, frame
from refpop.runners.listeners import training_points
from refpop.runners.store.checkpoints import load_checkpoint
from refpop.runners.store.folder import RunFolder, read_json
from refpop.runners.study.figures import rewards_by_split

if TYPE_CHECKING:
    from pandas import DataFrame

ROLES = ("speaker", "listener")
SHOWN_EPISODES = 100


class ListenersRun:
    """Opening one imports none of its callbacks. `data` says where the images are, if they have moved."""

    def __init__(self, path: str | Path, data: str | Path | None = None) -> None:
        self.folder = RunFolder(Path(path).expanduser().absolute())
        self.manifest = read_json(self.folder.manifest)
        if kind_of(read_tree(self.folder.config)) is not ListenersConfig:
            raise InputError(f"'{self.folder.path}' is a run of a population; open it with Run")
        self.config = load_config(
            ListenersConfig, self.folder.config, values={"data.path": data and str(data)}
        )

    @cached_property
    def results(self) -> dict[str, Any]:
        """What `results.json` holds."""
        if not self.folder.results.exists():
            raise InputError(f"'{self.folder.path}' has not finished; continue it with --resume")
        return read_json(self.folder.results)

    @cached_property
    def images(self) -> ImageSet:
        """The run's own images, with its splits and their attributes."""
        return reopen_images(self.config, self.manifest, folder=self.folder.path)

    def scores(self, role: str) -> "RunScores":
        """The attribute scores of the `speaker` or the `listener`, as an env's `scores`."""
        if role not in ROLES:
            raise InputError(f"role: '{role}' is unknown; {suggest(role, ROLES)}")
        if not (file := self.folder.path / f"scores-{role}.npy").exists():
            raise InputError(f"'{file}' is missing; restore it, or finish the run with --resume")
        return RunScores(self.images, np.load(file))

    def rewards(self) -> "DataFrame":
        """A row for each `policy`, `split` and `practice_games`, with the `reward` and its interval."""
        return frame(reward_rows(self.results))

    def curves(self) -> "DataFrame":
        """A row for each logged `step`, and a column for each TensorBoard tag."""
        return frame(self.curve_rows(), ["step"])

    def messages(self, split: str = "test", episodes: int = SHOWN_EPISODES) -> "DataFrame":
        """A row for each practice game of each policy in some episodes, with the `attribute` named."""
        return frame(self.message_rows(split, episodes))

    def curve_rows(self) -> list[dict[str, Any]]:
        if self.folder.history.exists():
            return curve_rows(self.folder)
        # Format 1 kept its curves in the checkpoints alone.
        files = {str(policy): self.folder.checkpoint(policy) for policy in self.config.policies}
        curves = {name: load_checkpoint(file, nn.Module()) for name, file in files.items() if file.exists()}
        steps = range(1, self.config.speaker.updates + 1)
        return [{"step": step, **found} for step in steps if (found := training_points(curves, step))]

    def message_rows(self, split: str, episodes: int = SHOWN_EPISODES) -> list[dict[str, Any]]:
        check_split(split)
        if episodes < 1:
            raise InputError("episodes: should be 1 or more")
        config, images, rows = self.config, self.images, []
        game = make_attribute_game(config, images, split, *(self.scores(role).table for role in ROLES))
        games, seed = max(config.evaluation.practice_games), derive_seed(config.seed, split)
        for policy in self.results["policies"]:
            speaker = make_speaker(config, policy, game)
            if isinstance(speaker, EmbeddingSpeaker):
                load_checkpoint(self.folder.checkpoint(policy), speaker.network)
            dealt, named, rewards = sample_episodes(speaker, game, games, episodes, seed)
            rows += [
                {
                    "policy": policy,
                    "episode": episode,
                    "cluster": int(game.cluster[dealt.listener[episode]]),
                    "practice_game": number + 1,
                    "target": images.pictures[int(dealt.target[number, episode])].name,
                    "confounder": images.pictures[int(dealt.confounder[number, episode])].name,
                    "attribute": images.attribute_names[int(named[number, episode])],
                    "reward": float(rewards[number, episode]),
                }
                for episode, number in np.ndindex(episodes, games)
            ]
        return rows


@dataclass(frozen=True, eq=False)
class RunScores:
    """Images to attribute scores. An env given these keeps to the split of `images`, the run's own."""

    images: ImageSet
    table: Floats

    def __call__(self, images: ImageSet) -> Floats:
        if images.pictures is self.images.pictures:
            return self.table
        rows = {picture.digest: row for row, picture in enumerate(self.images.pictures)}
        if unknown := sum(picture.digest not in rows for picture in images.pictures):
            raise InputError(
                f"scores: the run never scored {unknown} of these {len(images)} images; leave data out"
            )
        return self.table[[rows[picture.digest] for picture in images.pictures]]


def reward_rows(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"policy": policy, "split": split, "practice_games": int(games), "reward": mean}
        | dict(zip(("low", "high"), rewards["interval"][games], strict=True))
        for policy, scored in results["policies"].items()
        for split, rewards in rewards_by_split(scored).items()
        for games, mean in rewards["reward"].items()
    ]
