"""Train an embedding speaker: play whole episodes, then fit the values of the attributes that it named."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from refpop.agents.embedding_speaker import EmbeddingSpeaker
from refpop.common.decay import decayed
from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng, derive_seed
from refpop.common.threads import on_threads
from refpop.datasets.imageset import Indices
from refpop.envs.attribute.rules import AttributeGame, Episodes
from refpop.populations.games.attribute import examine, practise

GAMES_PER_UPDATE = 6400
# Most of what there is to learn happens early in an episode, so only some updates play it to the end.
SHORT_PRACTICE, UPDATES_PER_LONG_ONE = 20, 10
ACTIVE_WEIGHT = 0.01


@dataclass(frozen=True)
class SpeakerTraining:
    updates: int
    learning_rate: float
    practice_games: int
    evaluation_games: int


def optimiser_for(speaker: EmbeddingSpeaker) -> torch.optim.Optimizer:
    return torch.optim.Adam(speaker.network.parameters(), betas=(0.9, 0.99), fused=True)


def train_speaker(
    speaker: EmbeddingSpeaker,
    optimiser: torch.optim.Optimizer,
    game: AttributeGame,
    training: SpeakerTraining,
    seed: int,
    start: int = 0,
) -> Iterator[dict[str, float]]:
    """Yields each update's value error and mean evaluation reward."""
    for update in range(start, training.updates):
        rng = derive_rng(seed, "update", update)
        long = update % UPDATES_PER_LONG_ONE == UPDATES_PER_LONG_ONE - 1
        practice = training.practice_games if long else min(SHORT_PRACTICE, training.practice_games)
        length = practice + training.evaluation_games
        episodes = game.deal(max(2, GAMES_PER_UPDATE // length), length, rng)
        speaker.begin(len(episodes.listener), game.attributes, rng, learning=True)
        named, earned = zip(*(practise(speaker, game, episodes, t) for t in range(practice)), strict=True)
        examined = examine(speaker, game, episodes, slice(practice, None))
        attributes, rewards = np.vstack([*named, examined[0]]), np.vstack([*earned, examined[1]])

        error, loss = _losses(speaker, game, episodes, attributes, torch.from_numpy(rewards), practice)
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = training.learning_rate * decayed(update, training.updates)
        optimiser.step()
        yield {"value_error": float(error.detach()), "reward": float(examined[1].mean())}


class SpeakerTrainer:
    """Speakers by policy, side by side. A step is one update of each that still needs one."""

    def __init__(
        self,
        speakers: Mapping[str, EmbeddingSpeaker],
        game: AttributeGame,
        training: Mapping[str, SpeakerTraining],
        seed: int = 0,
    ) -> None:
        self.speakers, self.game, self.training, self.seed = speakers, game, training, seed
        self.optimisers = {policy: optimiser_for(speaker) for policy, speaker in speakers.items()}
        # Every update's readings. A policy goes on after the last one that it has.
        self.curves: dict[str, dict[str, list[float]]] = {
            policy: {"value_error": [], "reward": []} for policy in speakers
        }
        self.steps = max((training[policy].updates for policy in speakers), default=0)
        self.step, self._stopping = 0, False

    def updates_done(self, policy: str) -> int:
        return len(self.curves[policy]["reward"])

    def run(self, stride: int = 1) -> Iterator[int]:
        """Yields the number of steps done after each, until the last or `stop`.

        Speakers learn ahead to the next multiple of `stride`, so that threads seldom wait for each other.
        """
        while self.step < self.steps and not self._stopping:
            self._learn_until((self.step // stride + 1) * stride)
            self.step += 1
            yield self.step

    def stop(self) -> None:
        """End `run` after the present step."""
        self._stopping = True

    def _learn_until(self, step: int) -> None:
        """Each thread takes the policy that has waited longest, for one update."""
        ends = {policy: min(step, self.training[policy].updates) for policy in self.speakers}
        waiting = deque(policy for policy, end in ends.items() if self.updates_done(policy) < end)

        def work(_: int) -> None:
            while policy := _take(waiting):
                self._update(policy)
                if self.updates_done(policy) < ends[policy]:
                    waiting.append(policy)

        on_threads(work, range(len(waiting)))

    def _update(self, policy: str) -> None:
        learner, seed = (self.speakers[policy], self.optimisers[policy]), derive_seed(self.seed, policy)
        readings = next(
            train_speaker(*learner, self.game, self.training[policy], seed, self.updates_done(policy))
        )
        if not np.isfinite(readings["value_error"]):
            raise InputError(f"the loss of '{policy}' is not finite; lower speaker.learning_rate")
        for name, value in readings.items():
            self.curves[policy][name].append(value)


def _take(waiting: deque[str]) -> str | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _losses(
    speaker: EmbeddingSpeaker,
    game: AttributeGame,
    episodes: Episodes,
    named: Indices,
    rewards: Tensor,
    practice: int,
) -> tuple[Tensor, Tensor]:
    """The squared error of the named attributes' values, and that plus the active policy's loss."""
    network, attributes = speaker.network, torch.from_numpy(named)
    # A game is played with the embedding from before it. Evaluation games all use the last one.
    embeddings = speaker.embeddings()
    before = torch.cat([embeddings[:-1], embeddings[-1].expand(len(rewards) - practice, -1, -1)])
    scores = game.speaker_scores
    differences = torch.from_numpy(scores[episodes.target, named] - scores[episodes.confounder, named])
    errors = (network.named_values(before, differences, attributes) - rewards).square()
    if speaker.epsilon is not None:
        return errors.mean(), errors.mean()

    # The active policy is rewarded by minus the evaluation error (equation 1 of the paper's slides).
    values, early = torch.stack(speaker.early_values), slice(len(speaker.early_values))
    advantage = (errors[practice:].mean() - errors[practice:].mean(0)).detach()
    chosen = (
        network.active_logits(before[early].detach(), values)
        .log_softmax(-1)
        .gather(-1, attributes[early, :, None])
    )
    return errors.mean(), errors.mean() - ACTIVE_WEIGHT * (advantage * chosen[..., 0]).mean()
