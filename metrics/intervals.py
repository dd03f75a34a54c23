"""Uncertainty over seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from refpop.common.errors import InputError
from refpop.metrics.arrays import as_numbers
from refpop.metrics.undefined import UndefinedMetric


class Estimate(NamedTuple):
    mean: float
    margin: float | None  # half the 95% interval; one value has none
    count: int  # type: ignore[assignment]


def estimate(values: ArrayLike) -> Estimate:
    """The mean, with Student's 95% interval."""
    from scipy.special import stdtrit  # slow to import, and no other metric needs it

    sample = as_numbers(values, "values").astype(np.float64)
    if sample.size != (count := len(sample)):
        raise InputError(f"values needs one number for each seed, not shape {sample.shape}")
    if not count:
        raise UndefinedMetric("there are no values")
    margin = float(stdtrit(count - 1, 0.975) * sample.std(ddof=1) / count**0.5) if count > 1 else None
    return Estimate(float(sample.mean()), margin, count)
