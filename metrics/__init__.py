"""Pure functions on arrays."""

from refpop.metrics.concepts import concept_auc

__all__ = ["concept_auc"]
