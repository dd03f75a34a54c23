"""The near copies that runs saved in format 1 left out. They reopen only on the images that they had."""

from collections.abc import Sequence

import numpy as np

from refpop.datasets.decoding import SKETCH, Finding

NEIGHBOURS = 8
# Between sketches, in levels of 255: at any one spot, over the whole, and as a share of the image's contrast.
MOST_ANYWHERE, MOST_OVERALL, MOST_OF_CONTRAST = 10, 2.0, 0.06


def near_copies_in_format_1(findings: Sequence[Finding]) -> dict[int, int]:
    """For each image that looks just like an earlier one, the earliest."""
    from scipy.spatial import KDTree  # slow to import

    if len(findings) < 2:
        return {}
    sketches = np.frombuffer(b"".join(each.sketch for each in findings), np.uint8)
    sketches = sketches.reshape(len(findings), SKETCH**2, 3)
    coarse = (
        sketches.reshape(-1, 4, SKETCH // 4, 4, SKETCH // 4, 3).mean((2, 4, 5), np.float32).reshape(-1, 16)
    )
    # Within the bound, a missing neighbour is numbered past the end.
    _, nearest = KDTree(coarse).query(coarse, NEIGHBOURS, distance_upper_bound=4 * MOST_OVERALL)
    original: dict[int, int] = {}
    for image in np.flatnonzero(nearest.min(1) < np.arange(len(findings))).tolist():
        for other in sorted(other for other in nearest[image].tolist() if other < image):
            ours, theirs = findings[image], findings[other]
            # Lossless files of one size differ only where someone meant them to.
            if not (ours.lossy or theirs.lossy or ours.pixels != theirs.pixels):
                continue
            difference = np.abs(sketches[image].astype(np.float32) - sketches[other])
            allowed = min(MOST_OVERALL, MOST_OF_CONTRAST * sketches[image].std(0).mean())
            if difference.max() <= MOST_ANYWHERE and np.sqrt(np.square(difference).mean()) < allowed:
                original[image] = original.get(other, other)
                break
    return original
