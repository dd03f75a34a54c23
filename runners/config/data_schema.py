"""The keys under `data`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from refpop.common.options import AnyCase
from refpop.runners.config.sections import Section, absolute

# A folder or a column may be called 2017.
Text = Annotated[
    str, BeforeValidator(lambda given: str(given) if type(given) is int else given), Field(min_length=1)
]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]

FEATURES = "the data are precomputed features, which stand in for the images and every encoder"


class Folders(Section):
    train: Texts = ()
    """The folder or folders to train on, below `data.path`."""
    val: Texts = ()
    """Those to choose the checkpoint on. Without any, a share of train."""
    test: Texts = ()
    """Those to test on. Without any, a share of train."""


class Labels(Section):
    file: Texts = ()
    """The CSV or JSONL file or files below `data.path`, or `none` to read no table."""
    image: Text | None = None
    """The column that names each image's file."""
    label: Texts = ()
    """The column that holds the class, or the one-hot columns."""
    split: Text | None = None
    """The column that holds the split, or `none`."""

    @model_validator(mode="before")
    @classmethod
    def _file_alone(cls, given: Any) -> Any:
        # Where --set adds a key to a name that stood alone, the name arrives as `type`.
        if isinstance(given, dict):
            return {"file" if key == "type" else key: value for key, value in given.items()}
        return {"file": given} if isinstance(given, str | list) else given


class Arrays(Section):
    features: Texts = ()
    """The array or arrays that stand in for images and encoders. The first is the default."""
    images: Text | None = None
    """The array of raw images."""
    labels: Text | None = None
    """The array of classes, or `none`."""
    split: Text | None = None
    """The array of splits, or `none`."""
    names: Text | None = None
    """The array of the items' names, or `none`."""
    attributes: Text | None = None
    """The array of true attributes, or `none`."""


class Data(Section):
    path: Annotated[str, AfterValidator(absolute)] | None = None
    """The image folder, or a `.npy` or `.npz` of images or features. Without one, the drawn scenes."""
    folders: Folders = Folders()
    """Which folders are the splits, where their names do not say."""
    class_folders: bool = False
    """Take the top folders as the classes, however much they look like splits."""
    labels: Labels = Labels()
    """Which table and columns hold the labels, where that is unclear. A name alone is its `file`."""
    arrays: Arrays = Arrays()
    """Which arrays of an `.npz` are what, where their names do not say."""
    copies: bool = True
    """Look for resized and recompressed copies, and leave them out. Identical images always are."""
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
