"""What a run's senders say about held-out images, and its measures."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch

from refpop.agents.agent import Agent
from refpop.agents.encoders.features import Values
from refpop.common.seeds import derive_rng
from refpop.common.spacing import evenly_spaced
from refpop.datasets.imageset import Indices
from refpop.populations.language import Corpus, SharedMeanings, as_factors, measure, similarity
from refpop.runners.config.arena import Arena
from refpop.runners.config.assembly import make_channel, make_metrics

MOST_IMAGES = {"val": 200, "test": 500}
MOST_SENDERS_LOGGED = 12


class Recorder:
    """Every sender describes the same sample of one split."""

    def __init__(self, arena: Arena, split: str) -> None:
        self.arena, self.channel = arena, make_channel(arena.config)
        drawn = derive_rng(arena.config.seed, "corpus", split).permutation(arena.images.splits[split])
        self.rows: Indices = np.sort(drawn[: MOST_IMAGES[split]])

    def corpus(self, agent: Agent) -> Corpus:
        perception, rows = self.arena.perceptions[agent.place], self.rows
        messages = agent.describe_images(torch.from_numpy(rows).to(agent.table.device)).cpu().numpy()
        own = perception.raw(rows), perception.concepts(rows)
        return Corpus(
            messages,
            self.channel,
            self.arena.images.labels[rows],
            *own,
            self._shared.vectors,
            self._shared.factors,
        )

    def results(self, agents: Sequence[Agent], baselines: bool = True) -> dict[str, Any] | None:
        """None for a continuous channel, which has no symbols to measure."""
        if self.channel.continuous:
            return None
        own, senders, languages = make_metrics(self.arena.config), {}, []
        for agent in (agent for agent in agents if agent.speaker):
            corpus = self.corpus(agent)
            senders[agent.name] = measure(corpus, own, baselines, self._shared)
            languages.append(corpus.messages)
        return {"senders": senders, "similarity": similarity(languages, self.channel, baselines)}

    def points(self, agents: Sequence[Agent]) -> dict[str, float]:
        """Curves by tag: means over senders, of whom a large population gives an evenly spaced few."""
        senders = [agent for agent in agents if agent.speaker]
        few = evenly_spaced(senders, MOST_SENDERS_LOGGED)
        return {f"language/{name}": value for name, value in mean_scores(self.results(few, baselines=False))}

    @cached_property
    def _shared(self) -> SharedMeanings:
        images, rows = self.arena.images, self.rows
        if images.attributes is None:
            return SharedMeanings(_untuned_features(self.arena, rows), np.empty((len(rows), 0), np.int64))
        factors = as_factors(images.attributes, images.attribute_names)
        return SharedMeanings([images.attributes[rows]], factors[rows], "euclidean")


def _untuned_features(arena: Arena, rows: Indices) -> list[Values]:
    """From the backbone or array of each agent with unlimited sight, or of every agent if none has that."""
    limited = [bool(arena.vision(keys).sight) for _, keys in arena.config.population]
    chosen = [each for each, partial in zip(arena.perceptions, limited, strict=True) if not partial]
    return [perception.neutral(rows) for perception in chosen or arena.perceptions]


def mean_scores(language: dict[str, Any] | None, key: str = "value") -> Iterator[tuple[str, float]]:
    """Each metric's mean `value` or `baseline`, over the senders for which it has one."""
    if language is None:
        return
    senders = [*language["senders"].values(), {"language_similarity": language["similarity"]}]
    for name in dict.fromkeys(name for scores in senders for name in scores):
        if known := [value for scores in senders if (value := scores.get(name, {}).get(key)) is not None]:
            yield name, fmean(known)
