"""Measure what senders say about one set of images."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop import metrics
from refpop.common.spacing import evenly_spaced
from refpop.datasets.imageset import Indices
from refpop.envs.channel import Channel

PERMUTATIONS = 5
FACTORS, BINS = 4, 4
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
    factors: Indices  # [N, F]: discrete attributes, the same for every sender


Metric = Callable[[Corpus], float]


def binned_components(meanings: NDArray[np.float32]) -> Indices:
    """Stand-in attributes: the quartile of each of the four leading principal components."""
    centred = meanings - meanings.mean(0)
    scores = np.linalg.eigh(centred @ centred.T)[1][:, -min(FACTORS, meanings.shape[1]) :]
    return np.asarray(scores.argsort(0).argsort(0) * BINS // len(scores))


def measure(corpus: Corpus, own: Mapping[str, Metric], baselines: bool) -> dict[str, Scored]:
    """Every metric by name. One that relates messages to images can come with its permutation baseline."""
    eos, vocab_size = corpus.channel.end, corpus.channel.vocab_size
    relations: dict[str, tuple[Callable[..., float], Any]] = {
        "topsim": (metrics.topsim, corpus.features),
        "topsim_shared": (metrics.topsim, corpus.meanings),
        "dissim": (_no_concepts if corpus.concepts is None else metrics.dissim, corpus.concepts),
        "posdis": (metrics.posdis, corpus.factors),
        "bosdis": (metrics.bosdis, corpus.factors),
        "class_information": (metrics.mutual_information, corpus.labels),
        "vocabulary_area": (partial(metrics.vocabulary_area, vocab_size=vocab_size), corpus.labels),
    }
    scores = {
        name: _score(partial(metric, eos=eos), corpus.messages, about, baseline=baselines)
        for name, (metric, about) in relations.items()
    }
    for metric in (metrics.message_entropy, metrics.message_length, metrics.distinct_messages):
        scores[metric.__name__] = _score(partial(metric, eos=eos), corpus.messages)
    return scores | {name: _score(metric, corpus) for name, metric in own.items()}


def similarity(languages: Sequence[Indices], channel: Channel, baselines: bool) -> Scored:
    """The mean over pairs of senders' messages. A large population gives an evenly spaced few."""
    if len(languages) < 2:
        return {"value": None, "undefined": "there is one sender"}
    compared = evenly_spaced(languages, MAX_COMPARED_SENDERS)
    metric = partial(metrics.language_similarity, eos=channel.end)
    scores = [_score(metric, *pair, baseline=baselines) for pair in itertools.combinations(compared, 2)]
    return {key: fmean(float(score[key] or 0) for score in scores) for key in scores[0]}


def _score(metric: Callable[..., float], *arguments: Any, baseline: bool = False) -> Scored:
    try:
        scored: Scored = {"value": (value := float(metric(*arguments)))}
        if baseline:
            scored["baseline"] = metrics.permutation_baseline(
                metric, *arguments, permutations=PERMUTATIONS
            ).mean
    except metrics.UndefinedMetric as error:
        return {"value": None, "undefined": str(error)}
    return scored if np.isfinite(value) else {"value": None, "undefined": f"it came out as {value}"}


def _no_concepts(*_: Any, **__: Any) -> float:
    raise metrics.UndefinedMetric("this encoder has no concepts")
