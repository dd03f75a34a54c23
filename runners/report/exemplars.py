"""The images that stand for an encoder's concepts."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from refpop.agents.encoders.features import Features

TOP_IMAGES = 6
BOX_COLOUR = (255, 220, 0)


@dataclass(frozen=True)
class Exemplars:
    """For a prototype, its source image with the patch framed. For any other concept, its top test images."""

    perception: Features

    @property
    def count(self) -> int:
        concepts = self.perception.concepts(np.arange(0))
        return 0 if concepts is None else concepts.shape[1]

    @property
    def are_patches(self) -> bool:
        return self.perception.patches() is not None

    def owners(self) -> list[str]:
        """Each concept's class, or a blank."""
        images, owners = self.perception.views.images, self.perception.concept_classes()
        if owners is None:
            return [""] * self.count
        return [images.class_names[images.training_classes[owner]] for owner in owners]

    def source(self, concept: int, size: int) -> Image.Image:
        if (patches := self.perception.patches()) is None:
            return self.top(concept, size, 1)[0]
        image, *box = patches[concept].tolist()
        picture: Image.Image = self.perception.views.images.pictures[round(image)].open(size)
        ImageDraw.Draw(picture).rectangle([edge * (size - 1) for edge in box], outline=BOX_COLOUR, width=2)
        return picture

    def top(self, concept: int, size: int, count: int = TOP_IMAGES) -> list[Image.Image]:
        images = self.perception.views.images
        test = images.splits["test"]
        scores = np.asarray(self.perception.concepts(test))[:, concept]
        return [
            images.pictures[image].open(size) for image in test[np.argsort(-scores, kind="stable")[:count]]
        ]
