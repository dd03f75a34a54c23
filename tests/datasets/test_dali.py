import numpy as np
import pytest
import torch
from helpers import results_of, run_command, write_folder
from PIL import Image

from refpop.common.hardware import CPU
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import ImageSet
from refpop.datasets.scenes import Scene
from refpop.datasets.views import Views

pytest.importorskip("nvidia.dali")
GPUS = [None, pytest.param(0, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@pytest.mark.parametrize("gpu", GPUS)
def test_dali_shows_what_pillow_shows(tmp_path, gpu):
    image = Scene("star", "red", "large", "striped", "top left", 0).open(200).crop((0, 0, 200, 150))
    turned = Image.Exif()
    turned[0x0112] = 6
    clear = image.copy()
    clear.putalpha(image.convert("L"))
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    files = {
        "a.jpg": image,
        "grey.jpg": image.convert("L"),
        "cmyk.jpg": image.convert("CMYK"),
        "a.gif": image,
    }
    for name, each in (files | {"clear.png": clear, "deep.png": deep}).items():
        each.save(tmp_path / name)
    image.save(tmp_path / "turned.jpg", exif=turned)
    boxes = [None, (20.0, 10.0, 500.0, 120.0)]
    pictures = [Photograph(file, file.name, file.name, box) for file in tmp_path.iterdir() for box in boxes]
    every = np.arange(len(pictures))
    images = ImageSet(pictures, every, [], {"train": every}, every)
    pillow, dali = (
        np.concatenate(list(Views(images, 6, decoder, gpu).pixels(112))) for decoder in ("pillow", "dali")
    )
    assert np.abs(pillow.astype(int) - dali).mean((1, 2, 3)).max() < 1.5


@pytest.mark.slow
def test_a_run_decodes_by_dali_on_request(tmp_path, monkeypatch):
    data = write_folder(tmp_path / "data", 3, 14)
    monkeypatch.delattr(Views, "_render")
    keys = [
        "data.decoder=dali_cpu",
        "data.views=2",
        "vision.backbone=small",
        "train.steps=1",
        "agents=[{count: 2}]",
    ]
    arguments = [
        "--agents=configs/mixed.yaml",
        f"--data={data}",
        f"--out={tmp_path / 'run'}",
        f"--device={CPU.device}",
    ]
    assert run_command(*arguments, *(f"--set={key}" for key in keys)) == 0
    assert results_of(tmp_path / "run")["encoders"]["convnet-1"]["accuracy"] > 0.8
