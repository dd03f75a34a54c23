"""What a saved agent can be shown from Python."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import quick_keys
from PIL import Image
from torch import nn

from refpop.populations.games.discrimination import Discrimination
from refpop.runners.api import InputError, Run, evaluate, train


class WithHeads(Discrimination):
    def sender_head(self, features):
        return nn.Linear(features, len(self.items.labels))

    def receiver_head(self, reading, features):
        return nn.Linear(reading, len(self.items.labels))


def test_files_images_and_arrays_mean_the_same(photos):
    run = Run(Path(__file__).parent / "format_1/finished", data=photos)
    files = sorted(photos.glob("*/*"))[::20]
    images = [Image.open(file) for file in files]
    said = [run.describe("proto", file) for file in files]
    for given in (files, images, np.stack(images), [files[0], images[1], *map(np.asarray, images[2:])]):
        assert run.describe("proto", given) == said
        assert run.pick("cw", said, given) == [run.pick("cw", message, files) for message in said]
    assert run.describe("proto", images[0]) == run.describe("proto", np.asarray(images[0])) == said[0]
    z = run.encoders[1].raw(np.arange(4))
    assert run.describe("cw", z) == run.describe("cw", [each.path for each in run.images.pictures[:4]])
    with pytest.raises(InputError, match="concepts"):
        run.describe("proto", z)
    with pytest.raises(InputError, match="uint8"):
        run.describe("cw", np.stack(images) / 255)


@pytest.mark.parametrize("game", ["discrimination", WithHeads])
def test_rows_as_in_the_file(features, tmp_path, game):
    run, rows = (
        train(quick_keys(), {"game.type": game}, data=features, out=tmp_path, quiet=True),
        np.load(features)["features"][:12],
    )
    said = run.describe("a-1", rows)
    assert said == run.describe("a-1", rows.tolist()) == run.describe("a-1", torch.tensor(rows))
    assert said[3] == run.describe("a-1", rows[3]) == run.describe("a-1", rows[3].tolist())
    chances = run.pick("a-2", said, rows, probabilities=True)
    assert chances.sum(1) == pytest.approx(1)
    assert chances.argmax(1).tolist() == run.pick("a-2", said, rows)
    assert (chances.argmax(1) == np.arange(12)).mean() > 0.6
    assert run.pick("a-2", said[3], rows, probabilities=True) == pytest.approx(chances[3], abs=1e-5)
    assert evaluate(run)["pairs"] == run.results["test"]["pairs"]
    for bad, fault in (
        (rows[:, :5], "16 features"),
        (rows * np.nan, "NaN"),
        ("a.png", "precomputed"),
        ([], "one or more"),
    ):
        with pytest.raises(InputError, match=fault):
            run.describe("a-1", bad)
