"""File formats, and images of more than eight bits."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image

from refpop.common.progress import silent
from refpop.datasets import decoding
from refpop.datasets.decoding import Photograph, decode, inspect
from refpop.datasets.depth import to_eight_bits
from refpop.datasets.inspection import read_files
from refpop.datasets.layouts.files import Entry
from refpop.datasets.loading import load_images

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOURS = np.dstack([RAMP, RAMP.T, RAMP[::-1]])


def shown(values, path):
    Image.fromarray(values).save(path)
    return np.asarray(decode(path))[..., 0].astype(int)


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        *(("uint16", 0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)),
        *(("uint16", 3000, 3400), ("uint16", 30000, 31000), ("int32", -1000, 3000), ("int32", 0, 10**7)),
        *(("float32", 0, high) for high in (1e-6, 1, 1.02, 255, 260)),
        *(("float32", -3, 3), ("float32", -80, -20), ("float32", -3e38, 3e38)),
    ],
)
def test_any_range_keeps_its_content(tmp_path, kind, low, high):
    values = (low + RAMP / 255 * (high - low)).astype(kind)
    assert np.abs(shown(values, tmp_path / "a.tif") - RAMP).max() <= 1


@pytest.mark.parametrize(("kind", "white"), [("uint16", 4095), ("uint16", 65535), ("float32", 1)])
def test_a_dim_image_in_a_usual_range_stays_dim(tmp_path, kind, white):
    assert np.abs(shown((RAMP / 510 * white).astype(kind), tmp_path / "a.tif") - RAMP / 2).max() <= 1


@pytest.mark.parametrize("odd", [65535, -9999, np.nan, np.inf])
def test_odd_values_do_not_blank_the_rest(tmp_path, odd):
    values = RAMP.astype(np.float32) * 2
    values[8] = odd
    assert len(np.unique(shown(values, tmp_path / "a.tif"))) > 180


@given(arrays(np.float32, 12) | arrays(np.uint16, 12) | arrays(np.int32, 12))
def test_a_larger_value_is_never_darker(values):
    known = np.isfinite(values)
    assert (np.diff(to_eight_bits(values)[known][np.argsort(values[known])].astype(int)) >= 0).all()


def test_twelve_bit_colour_keeps_its_content(tmp_path):
    rows = np.rint(COLOURS * (4095 / 255)).astype(">u2")
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND",
    ]
    framed = [
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    ]
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert np.array_equal(decode(tmp_path / "a.png"), COLOURS)
    assert np.array_equal(decode(tmp_path / "a.png", format_1=True), rows // 256)


def test_deep_images_that_are_shown_alike_are_not_copies(tmp_path):
    for gain in range(1, 11):
        Image.fromarray(RAMP.astype(np.uint16) * gain + 30000).save(tmp_path / f"{gain}.png")
    assert len(load_images(tmp_path)) == 10


def test_format_1_has_the_pixels_and_digests_that_its_runs_saw(tmp_path):
    Image.fromarray(RAMP.astype(np.uint16) * 16).save(tmp_path / "deep.png")
    Image.fromarray(RAMP // 16).save(tmp_path / "dark.png")
    [(picture, _, _)], _, _ = read_files(tmp_path, [Entry(tmp_path / "deep.png", "")], silent, format_1=True)
    assert np.array_equal(picture.open(16), decode(tmp_path / "dark.png"))
    assert picture.digest == Photograph.at(tmp_path / "dark.png").digest == "ab172ea4fdb924c295daeeeb37bdef43"


@pytest.mark.parametrize("suffix", [".avif", ".jfif", ".ppm", ".pgm", ".heic"])
def test_other_formats_are_read(tmp_path, suffix):
    if suffix == ".heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    images = [Image.fromarray(np.roll(RAMP, shift, 0)).resize((64, 64)) for shift in range(10)]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}{suffix}", quality=90)
    pictures = sorted(load_images(tmp_path).pictures, key=lambda picture: picture.name)
    for picture, image in zip(pictures, images, strict=True):
        assert np.abs(np.asarray(picture.open(64))[..., 0].astype(int) - image).mean() < 3


def test_without_its_extra_a_heic_file_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "readable_formats", lambda: ("JPEG", "PNG"))
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "refpop[heic]" in inspect(tmp_path / "a.HEIC").fault
