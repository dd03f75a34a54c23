"""Values of more than eight bits to the 256 levels that are shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

USUAL_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
FAINT = 1 / 8  # of the way from black to white


def to_eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Values that are not finite are black."""
    known = np.isfinite(values)
    black, white = _black_and_white(values[known]) if known.any() else (0, 1)
    levels = np.rint((np.where(known, values, black).astype(np.float64) - black) * (255 / (white - black)))
    return np.asarray(levels.clip(0, 255), np.uint8)


def _black_and_white(values: NDArray[Any]) -> tuple[float, float]:
    """Files seldom say what range they use. A usual one keeps a dim image dimmer than a bright one."""
    low, high = float(values.min()), float(values.max())
    # Saturated pixels, or a code for "no data", would leave no levels for the rest. They still stand out.
    rest = values[(values > low) & (values < high)]
    if 2 * len(rest) > len(values):
        least, most = float(rest.min()), float(rest.max())
        if 0 < most - least < FAINT * (high - low):
            low, high = max(low, least - (most - least) / 4), min(high, most + (most - least) / 4)
    black = min(low, 0)
    white = next((usual for usual in USUAL_WHITES if low >= 0 and usual / 4 < high <= usual), high)
    if 0 < high - low < FAINT * (white - black):
        return low, high
    return black, white if white > black else black + 1


def to_eight_bits_in_format_1(values: NDArray[Any]) -> NDArray[np.uint8]:
    """By the type's whole range, which is what runs saved in format 1 were trained on."""
    values = np.nan_to_num(values)
    if values.dtype.kind == "f" and values.max() <= 1:
        values = np.rint(255 * values)
    elif values.dtype.itemsize == 2 or values.max() > 255:
        values = values // 256
    return np.asarray(values.clip(0, 255), np.uint8)
