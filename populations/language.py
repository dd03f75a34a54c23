"""Measure what senders say about one set of images."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop import metrics
from refpop.common.spacing import evenly_spaced
from refpop.datasets.imageset import Indices, attribute_groups
from refpop.envs.channel import Channel
from refpop.metrics.arrays import as_codes, is_whole
from refpop.metrics.baselines import shuffles
from refpop.metrics.decoding import Reader
from refpop.metrics.distances import between_messages
from refpop.metrics.information import positional_gap, symbol_gap
from refpop.metrics.meanings import as_attributes, is_grid
from refpop.metrics.messages import as_lists, as_table
from refpop.metrics.topography import Topography

PERMUTATIONS = 5
MAX_COMPARED_SENDERS = 12
Scored = dict[str, float | str | None]  # `value`, and either `baseline` or why it is `undefined`


@dataclass(frozen=True)
class Corpus:
    """One sender's greedy messages about N held-out images, with what they are about."""

    messages: Indices  # [N, L], all zeros after the end
    channel: Channel
    labels: Indices  # [N]
    features: NDArray[np.float32]  # [N, D]: the sender's own z
    concepts: NDArray[np.float32] | None  # [N, K]: its own z'
    meanings: NDArray[np.float32]  # [N, E]: the same for every sender
    factors: NDArray[Any]  # [N, F]: true, discrete attributes, NaN if unknown. Without any, F is 0.


Metric = Callable[[Corpus], float]


def as_factors(attributes: NDArray[np.float32], names: Sequence[str]) -> NDArray[Any]:
    """[N, F]: which value each image has most of, in each group of columns named like `group: value`.

    A column on its own is an attribute, and if one is continuous then F is 0. NaN stands for unknown.
    """
    factors = []
    for columns in attribute_groups(attributes, names):
        if columns.shape[1] == 1:
            factors.append(columns[:, 0])
        else:
            factors.append(np.where((columns > 0).any(1), np.nan_to_num(columns).argmax(1), np.nan))
    table = np.stack(factors, 1)
    if not is_whole(table):
        if not is_grid(table):
            return np.empty((len(table), 0), np.int64)
        table = np.where(np.isnan(table), np.nan, np.stack([as_codes(column) for column in table.T], 1))
    return table if np.isnan(table).any() else table.astype(np.int64)


class SharedMeanings:
    """What all senders' messages are set against: the true attributes, or else spaces that no agent tuned."""

    def __init__(
        self, spaces: Sequence[NDArray[np.float32]], factors: NDArray[Any], distance: str = "cosine"
    ) -> None:
        self._distance = distance
        # Each distinct space once, in an order that does not depend on the agents'.
        distinct = {space.tobytes(): space for space in spaces}
        self._spaces, self.factors = [distinct[key] for key in sorted(distinct)], factors

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """[N, E]: the one space, or several side by side with each row at unit length."""
        if len(self._spaces) == 1:
            return self._spaces[0]
        return np.hstack([x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12) for x in self._spaces])

    @cached_property
    def topographies(self) -> list[Topography]:
        if self.factors.size:
            return [Topography(self.factors, "hamming")]
        return [Topography(space, self._distance) for space in self._spaces]

    @cached_property
    def attributes(self) -> list[Indices]:
        if not self.factors.size:
            raise metrics.UndefinedMetric("the data has no true attributes that are discrete")
        return as_attributes(self.factors, one_hot=False)


def measure(
    corpus: Corpus, own: Mapping[str, Metric], baselines: bool, shared: SharedMeanings | None = None
) -> dict[str, Scored]:
    """Every metric by name. One that relates messages to images can come with its permutation baseline.

    Senders that describe the same images can share the work that `shared` holds.
    """
    shared = shared or SharedMeanings([corpus.meanings], corpus.factors)
    orders = shuffles(len(corpus.messages), PERMUTATIONS) if baselines else []
    scores = {
        name: _score(relation, np.arange(len(corpus.messages)), orders)
        for name, relation in _relations(corpus, shared).items()
    }
    for metric in (metrics.message_entropy, metrics.message_length, metrics.distinct_messages):
        scores[metric.__name__] = _score(partial(metric, eos=corpus.channel.end), corpus.messages)
    return scores | {name: _score(metric, corpus) for name, metric in own.items()}


def similarity(languages: Sequence[Indices], channel: Channel, baselines: bool) -> Scored:
    """The mean over pairs of senders' messages. A large population gives an evenly spaced few."""
    if len(languages) < 2:
        return {"value": None, "undefined": "there is one sender"}
    pairs = list(itertools.combinations(evenly_spaced(languages, MAX_COMPARED_SENDERS), 2))

    def mean(order: Indices) -> float:
        return fmean(metrics.language_similarity(one[order], other, channel.end) for one, other in pairs)

    count = len(languages[0])
    return _score(mean, np.arange(count), shuffles(count, PERMUTATIONS) if baselines else [])


def _relations(corpus: Corpus, shared: SharedMeanings) -> dict[str, Callable[[Indices], float]]:
    """Each metric when image i gets message `order[i]`. What no order changes is worked out once."""
    channel, lists = corpus.channel, as_lists(corpus.messages, corpus.channel.end)
    symbols, edits = as_table(lists), between_messages(lists, "edit")
    reader = Reader(symbols)

    @cache
    def own(space: str) -> list[Topography]:
        if (vectors := getattr(corpus, space)) is None:
            raise metrics.UndefinedMetric("this encoder has no concepts")
        return [Topography(vectors, "cosine")]

    def topsim(spaces: list[Topography], order: Indices) -> float:
        dealt = edits[order].take(order, 1)
        return fmean(space.correlation(dealt) for space in spaces)

    return {
        "topsim": lambda order: topsim(own("features"), order),
        "topsim_shared": lambda order: topsim(shared.topographies, order),
        "dissim": lambda order: topsim(own("concepts"), order),
        "posdis": lambda order: positional_gap(symbols[order], shared.attributes),
        "bosdis": lambda order: symbol_gap(symbols[order], shared.attributes),
        "class_information": lambda order: reader.bits(corpus.labels[order.argsort()]),
        "vocabulary_area": lambda order: metrics.vocabulary_area(
            corpus.messages[order], corpus.labels, channel.vocab_size, channel.end
        ),
    }


def _score(metric: Callable[[Any], float], actual: Any, shuffled: Sequence[Any] = ()) -> Scored:
    try:
        scored: Scored = {"value": (value := float(metric(actual)))}
        if shuffled:
            scored["baseline"] = fmean(map(metric, shuffled))
    except metrics.UndefinedMetric as error:
        return {"value": None, "undefined": str(error)}
    return scored if np.isfinite(value) else {"value": None, "undefined": f"it came out as {value}"}
