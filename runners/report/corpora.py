"""What a run's senders say about held-out images, and its measures."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from refpop.agents.agent import Agent
from refpop.common.seeds import derive_rng
from refpop.common.spacing import evenly_spaced
from refpop.datasets.imageset import Indices
from refpop.populations.language import Corpus, SharedMeanings, as_factors, measure, similarity
from refpop.runners.config.assembly import make_channel, make_metrics
from refpop.runners.config.encoders import Encoders

MOST_IMAGES = {"val": 200, "test": 500}
MOST_SENDERS_LOGGED = 12


class Recorder:
    """Every sender describes the same sample of one split."""

    def __init__(self, encoders: Encoders, split: str) -> None:
        self.encoders, self.channel = encoders, make_channel(encoders.config)
        drawn = derive_rng(encoders.config.seed, "corpus", split).permutation(encoders.images.splits[split])
        self.rows: Indices = np.sort(drawn[: MOST_IMAGES[split]])

    def corpus(self, agent: Agent) -> Corpus:
        perception, rows = self.encoders[agent.number], self.rows
        messages = agent.describe(rows).cpu().numpy()
        own = perception.raw(rows), perception.concepts(rows)
        return Corpus(
            messages,
            self.channel,
            self.encoders.images.labels[rows],
            *own,
            self._shared.vectors,
            self._shared.factors,
        )

    def results(self, agents: Sequence[Agent], baselines: bool = True) -> dict[str, Any] | None:
        """None for a continuous channel, which has no symbols to measure."""
        if self.channel.continuous:
            return None
        own, senders, languages = make_metrics(self.encoders.config), {}, []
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
        images, rows = self.encoders.images, self.rows
        if images.attributes is None:
            return SharedMeanings(
                [each.neutral(rows) for each in self.encoders.impartial], np.empty((len(rows), 0), np.int64)
            )
        factors = as_factors(images.attributes, images.attribute_names)
        return SharedMeanings([images.attributes[rows]], factors[rows], "euclidean")


def mean_scores(language: dict[str, Any] | None, key: str = "value") -> Iterator[tuple[str, float]]:
    """Each metric's mean `value` or `baseline`, over the senders for which it has one."""
    if language is None:
        return
    senders = [*language["senders"].values(), {"language_similarity": language["similarity"]}]
    for name in dict.fromkeys(name for scores in senders for name in scores):
        if known := [value for scores in senders if (value := scores.get(name, {}).get(key)) is not None]:
            yield name, fmean(known)
