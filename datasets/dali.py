"""Decoding, resizing and augmentation by NVIDIA DALI, on a GPU or on the CPU."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import Pipeline, fn, types
from PIL import Image

from refpop.common.cores import cores
from refpop.datasets.decoding import Photograph, decode, readable_formats

WHOLE_IMAGE = (0, 0, 2**30, 2**30)


class DaliRenderer:
    def __init__(self, size: int, fill: tuple[int, int, int], batch_size: int, gpu: int | None) -> None:
        self._pipeline = Pipeline(batch_size, cores(), gpu, prefetch_queue_depth=1)
        with self._pipeline:
            files, starts, ends, warps = (
                fn.external_source(name=name) for name in ("files", "starts", "ends", "warps")
            )
            images = fn.decoders.image(files, device="cpu" if gpu is None else "mixed", output_type=types.RGB)
            images = fn.slice(
                images, start=starts, end=ends, axis_names="WH", out_of_bounds_policy="trim_to_shape"
            )
            images = fn.resize(images, size=[size, size], interp_type=types.INTERP_LINEAR, antialias=True)
            self._pipeline.set_outputs(
                fn.experimental.warp_perspective(images, matrix=warps, fill_value=fill, pixel_origin="corner")
            )

    def __call__(self, photographs: Sequence[Photograph], warps: Sequence[NDArray[Any]]) -> NDArray[np.uint8]:
        boxes = np.rint([photograph.box or WHOLE_IMAGE for photograph in photographs]).astype(np.int32)
        (images,) = self._pipeline.run(
            files=[np.frombuffer(_encoded(photograph), np.uint8) for photograph in photographs],
            starts=list(boxes[:, :2].copy()),
            ends=list(boxes[:, 2:].copy()),
            warps=[warp.astype(np.float32) for warp in warps],
        )
        return np.array(images.as_cpu().as_array())


def _encoded(photograph: Photograph) -> bytes:
    """An ordinary JPEG as it is. DALI misreads or refuses some other files, so Pillow unpacks those."""
    with Image.open(photograph.path, formats=readable_formats()) as image:
        if image.format == "JPEG" and image.mode in ("RGB", "L"):
            return photograph.path.read_bytes()
    bitmap = io.BytesIO()
    decode(photograph.path, format_1=photograph.format_1).save(bitmap, "BMP")
    return bitmap.getvalue()
