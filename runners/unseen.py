"""The images of an evaluation: never one that a run trained or validated on, nor a copy of one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import ImageSet, Picture
from refpop.datasets.inspection import copies_among
from refpop.runners.config.looking import make_images, reopen_images
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Setting
from refpop.runners.saved import Run
from refpop.runners.starting import known_files

MOST_OTHER_IMAGES = 5000


class Unseen(NamedTuple):
    images: ImageSet
    left_out: int = 0
    not_compared: int = 0  # images that a run saw and that cannot be reached, so their copies may remain


def unseen_images(runs: Sequence[Run], data: str | Path | None, data_keys: Mapping[str, Any]) -> Unseen:
    """The first run's test split or other `data`, which is read as `data_keys` say."""
    run = runs[0]
    if data_keys and not data:
        raise InputError("--set data.KEY=VALUE says how to read other images; give them with --data")
    if data and not data_keys and _find_at(run, data):
        data = None
    if not data and len(runs) == 1:
        return Unseen(run.images)
    if data:
        setting = validate(Setting, {"seed": run.config.seed, "data": {**data_keys, "path": str(data)}})
        run.on_read(images := make_images(setting, run.track))
    else:
        images = run.images
    offered = np.arange(len(images)) if data else images.splits["test"]
    pictures = [images.pictures[image] for image in offered]
    # A run's own test images were kept apart from its other images when they were read.
    seen = set().union(*(each.seen for each in (runs if data else runs[1:])))
    copies, not_compared = {place for place, picture in enumerate(pictures) if picture.digest in seen}, 0
    if any(isinstance(picture, Photograph) for picture in pictures):
        known = _reachable(seen, runs, images)
        copies, not_compared = copies | copies_among(pictures, known, run.track), len(seen) - len(known)
    fresh = np.delete(offered, sorted(copies))
    if not len(fresh):
        raise InputError(f"data: all {len(offered)} images were seen in training or validation; give others")
    if data:
        fresh = np.sort(derive_rng(run.config.seed, "other data").permutation(fresh)[:MOST_OTHER_IMAGES])
    return Unseen(images.for_testing(fresh), len(copies), not_compared)


def _find_at(run: Run, data: str | Path) -> bool:
    """If `data` is the run's own, moved, the run reads it there from now on."""
    path = str(Path(data).expanduser().absolute())
    config = run.config.model_copy(update={"data": run.config.data.model_copy(update={"path": path})})
    try:
        reopen_images(config, run.manifest, run.track)
    except InputError:  # other data need not suit the run's keys; if it is unreadable, loading it says so
        return False
    run.config = config
    return True


def _reachable(digests: set[str], runs: Sequence[Run], at_hand: ImageSet) -> list[Picture]:
    found = {picture.digest: picture for picture in at_hand.pictures}
    for run in runs:
        found |= {picture.digest: picture for picture in known_files(run.seen_before, at_hand)}
    for run in (run for run in runs if digests & run.seen - found.keys()):
        with suppress(InputError):
            found |= {picture.digest: picture for picture in run.images.pictures}
    return [found[digest] for digest in sorted(digests & found.keys())]
