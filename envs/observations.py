"""What a player is shown of an image: its pixels, or its row in a table of features."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import ImageSet, Indices
from refpop.envs.images import images_behind

Observed = str | ArrayLike | Callable[[ImageSet], ArrayLike] | None


class Observer:
    """Turns images' indices into observations, by a table with one row for each."""

    def __init__(self, table: NDArray[Any], low: float, high: float) -> None:
        self.table, self.low, self.high = table, low, high

    def __call__(self, images: Indices) -> NDArray[Any]:
        """A copy of those images' rows."""
        return self.table.take(images, axis=0)


class PixelObserver(Observer):
    """Decodes an image when it is first shown."""

    def __init__(self, images: ImageSet, size: int) -> None:
        super().__init__(np.zeros((len(images), size, size, 3), np.uint8), 0, 255)
        self._pictures, self._missing = images.pictures, np.ones(len(images), bool)

    def __call__(self, images: Indices) -> NDArray[Any]:
        wanted = np.ravel(images)
        for image in set(wanted[self._missing[wanted]].tolist()):
            self.table[image] = self._pictures[image].open(self.table.shape[1])
            self._missing[image] = False
        return super().__call__(images)


def by_role(name: str, given: Observed | Mapping[str, Observed], roles: Sequence[str]) -> dict[str, Observed]:
    """The argument `name`, given once for all roles or as a mapping, for each role."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(roles, given)
    for role in given.keys() - set(roles):
        raise InputError(f"{name}: '{role}' is not a role; {suggest(role, roles)}")
    return {role: given.get(role) for role in roles}


def make_observer(observed: Observed, images: ImageSet, image_size: int) -> Observer:
    if observed is None and images.arrays:
        observed = next(iter(images.arrays.values()))
    elif observed is None:
        observed = "pixels" if images.attributes is None else "attributes"
    if isinstance(observed, str):
        if observed == "pixels":
            return PixelObserver(images, image_size)
        observed = _named_table(observed, images)
    if (own := images_behind(observed)) is not None and own.pictures is images.pictures:
        images = own  # whose table the run has at hand
    table = np.ascontiguousarray(observed(images) if callable(observed) else observed, dtype=np.float32)
    if table.ndim != 2 or len(table) != len(images) or not table.size:
        raise InputError(
            f"observations: a table needs one row for each of {len(images)} images, not shape {table.shape}"
        )
    if not np.isfinite(table).all():
        raise InputError("observations: the table holds NaN or infinity")
    # Zero is always within the bounds, because a player with nothing to look at is shown zeros.
    return Observer(table, float(table.min(initial=0)), float(table.max(initial=1)))


def _named_table(name: str, images: ImageSet) -> NDArray[np.float32]:
    if name != "attributes":
        from refpop.envs.pretrained import pretrained_features  # timm takes seconds to import

        return pretrained_features(name, images)
    if images.attributes is None:
        raise InputError("observations: these images have no attributes; use 'pixels' or a timm name")
    return images.attributes
