"""The built-in images: one patterned shape on a noisy background, drawn on demand."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from refpop.common.cache import hash_of
from refpop.common.seeds import derive_rng
from refpop.datasets.decoding import resize

CANVAS = 96
COLOURS = {
    "red": (225, 45, 45),
    "yellow": (240, 210, 40),
    "green": (50, 185, 70),
    "cyan": (60, 210, 220),
    "blue": (60, 90, 240),
    "magenta": (215, 70, 215),
}
RADII = {"small": 17, "medium": 22, "large": 28}
PLACES = {"top left": (-1, -1), "top right": (1, -1), "bottom left": (-1, 1), "bottom right": (1, 1)}
FACTORS = {
    "shape": ("circle", "square", "triangle", "cross", "star"),
    "colour": tuple(COLOURS),
    "size": tuple(RADII),
    "texture": ("solid", "striped", "barred", "dotted"),
    "place": tuple(PLACES),
}
ATTRIBUTES = [(factor, value) for factor, values in FACTORS.items() for value in values]
# For each of a class's 12 (size, texture) combinations in a shuffled order: its split.
COMBINATION_SPLITS = ("train",) * 8 + ("val",) * 2 + ("test",) * 2
COPIES = {"train": 3, "val": 2, "test": 2}


@dataclass(frozen=True)
class Scene:
    """`take` picks the nuisance: jitter, tilt, tint, background and pixel noise."""

    shape: str
    colour: str
    size: str
    texture: str
    place: str
    take: int

    @property
    def label(self) -> str:
        return f"{self.colour} {self.shape}"

    @property
    def name(self) -> str:
        return f"{self.size} {self.texture} {self.label}, {self.place}, {self.take}"

    @property
    def digest(self) -> str:
        return hash_of("scene", self.name)

    @property
    def attributes(self) -> list[bool]:
        return [getattr(self, factor) == value for factor, value in ATTRIBUTES]

    def open(self, size: int) -> Image.Image:
        rng = derive_rng(0, self.name)
        centre = CANVAS / 2 + 16 * np.array(PLACES[self.place]) + rng.uniform(-3, 3, 2)
        corners = _outline(self.shape) * np.exp(1j * rng.uniform(-0.25, 0.25))
        corners *= RADII[self.size] * rng.uniform(0.96, 1.04)
        mask = Image.new("1", (CANVAS, CANVAS))
        ImageDraw.Draw(mask).polygon([(centre[0] + z.real, centre[1] + z.imag) for z in corners], fill=1)

        paint = _shading(self.texture, rng)[..., None] * (COLOURS[self.colour] + rng.uniform(-15, 15, 3))
        background = rng.uniform(15, 55) + rng.uniform(-8, 8, 3)
        pixels = np.where(np.asarray(mask)[..., None], paint, background)
        pixels += rng.integers(-14, 15, (CANVAS, CANVAS, 1))
        return resize(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), size)


def _outline(shape: str) -> NDArray[np.complex128]:
    """A shape's corners around the origin, as complex numbers."""
    if shape == "cross":
        arm = np.array([0.33 - 0.33j, 1 - 0.33j, 1 + 0.33j])
        return np.concatenate([arm * 1j**turn for turn in range(4)])
    radii, first_angle = {
        "circle": ([0.92] * 32, 0.0),
        "square": ([1.12] * 4, math.pi / 4),
        "triangle": ([1.15] * 3, -math.pi / 2),
        "star": ([1.15, 0.5] * 5, -math.pi / 2),
    }[shape]
    angles = first_angle + np.linspace(0, 2 * math.pi, len(radii), endpoint=False)
    return np.asarray(radii * np.exp(1j * angles), dtype=np.complex128)


def _shading(texture: str, rng: np.random.Generator) -> NDArray[np.float64]:
    across, down = ((np.arange(CANVAS) + shift) % 8 < 4 for shift in rng.integers(0, 8, 2))
    dark = np.zeros((CANVAS, CANVAS), dtype=bool)
    if texture == "striped":
        dark |= down[:, None]
    elif texture == "barred":
        dark |= across[None, :]
    elif texture == "dotted":
        dark |= down[:, None] & across[None, :]
    return np.where(dark, 0.55, 1.0)


def list_scenes(seed: int) -> list[tuple[Scene, str]]:
    """Scenes with their splits. Each (shape, colour, size, texture) occurs in one split only."""
    rng = derive_rng(seed, "scenes")
    combinations = list(itertools.product(FACTORS["size"], FACTORS["texture"]))
    return [
        (Scene(shape, colour, combinations[index][0], combinations[index][1], place, take), split)
        for shape, colour in itertools.product(FACTORS["shape"], FACTORS["colour"])
        for index, split in zip(rng.permutation(len(combinations)), COMBINATION_SPLITS, strict=True)
        for place in PLACES
        for take in range(COPIES[split])
    ]
