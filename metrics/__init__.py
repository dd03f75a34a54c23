"""Pure functions on arrays."""

from refpop.metrics.baselines import permutation_baseline
from refpop.metrics.clusters import variation_of_information
from refpop.metrics.concepts import concept_auc
from refpop.metrics.decoding import class_information
from refpop.metrics.information import bosdis, message_entropy, mutual_information, posdis
from refpop.metrics.intervals import estimate
from refpop.metrics.representations import cka, pairwise_cka
from refpop.metrics.topography import dissim, topsim
from refpop.metrics.undefined import UndefinedMetric
from refpop.metrics.usage import (
    distinct_messages,
    language_similarity,
    message_length,
    vocabulary_area,
    vocabulary_usage,
)

__all__ = [
    "UndefinedMetric",
    "bosdis",
    "cka",
    "class_information",
    "concept_auc",
    "dissim",
    "distinct_messages",
    "estimate",
    "language_similarity",
    "message_entropy",
    "message_length",
    "mutual_information",
    "pairwise_cka",
    "permutation_baseline",
    "posdis",
    "topsim",
    "variation_of_information",
    "vocabulary_area",
    "vocabulary_usage",
]
