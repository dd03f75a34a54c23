"""The keys under `data`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from refpop.runners.config.sections import AnyCase, Section, absolute


class Data(Section):
    path: Annotated[str, AfterValidator(absolute)] | None = None
    """The image folder, or a `.npy` or `.npz` of features. Without one, the drawn scenes."""
    max_classes: Annotated[int, Field(ge=2)] | None = None
    """Keep at most this many classes, drawn by the seed."""
    split: Annotated[Literal["auto", "image", "class"], AnyCase] = "auto"
    """Hold out images or whole classes. `auto` keeps the folder's own split, or else splits by image."""
    views: Annotated[int, Field(ge=1, le=100)] | None = None
    """Views of each training image, the plain one included. By default, enough for 1,400 in all, up to 10."""
    clusters: Annotated[int, Field(ge=2, le=1000)] | None = None
    """For a folder with no classes: how many to find. By default one per 10 training images, up to 10."""
    decoder: Annotated[Literal["auto", "pillow", "dali", "dali_cpu"], AnyCase] = "auto"
    """`pillow`, `dali` on the run's device, or `dali_cpu`. `auto` is `pillow`."""
