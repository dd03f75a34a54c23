"""Pure functions on arrays."""

from refpop.metrics.clusters import variation_of_information
from refpop.metrics.concepts import concept_auc
from refpop.metrics.topography import topsim
from refpop.metrics.undefined import UndefinedMetric

__all__ = ["UndefinedMetric", "concept_auc", "topsim", "variation_of_information"]
