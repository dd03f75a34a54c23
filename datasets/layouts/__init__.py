"""Recognise how a folder of images is laid out, and list what is in it."""

from refpop.datasets.layouts.files import Entry
from refpop.datasets.layouts.recognition import list_images, recognise

__all__ = ["Entry", "list_images", "recognise"]
