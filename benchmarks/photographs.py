"""Benchmarks on photographs, or else the drawn scenes: features from files, and seconds to an accuracy."""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import timm
import torch
from PIL import Image
from timing import Figures, compare, interleave, now
from torch import Tensor
from torch.utils.data import DataLoader
from with_egg import PAPER, EggPair

from refpop.agents.encoders.backbones import build_backbone
from refpop.agents.encoders.frozen import FrozenNetwork
from refpop.agents.encoders.scaling import Scaling
from refpop.agents.perception import Table
from refpop.common.hardware import Hardware
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import ImageSet
from refpop.datasets.layouts import list_images
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views
from refpop.runners.config.assembly import make_agent, make_exam, make_game, make_trainer
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.looking import make_images
from refpop.runners.config.reading import validate
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import Config

GOAL, SEEDS, MAX_STEPS = 0.75, range(3), 3000
FILES = 96


def seconds_to_goal(
    step: Callable[[int], object], accuracy: Callable[[], float], check_every: int
) -> Figures:
    """The clock stops for validation."""
    seconds = 0.0
    for done in itertools.count(check_every, check_every):
        began = now()
        for number in range(done - check_every, done):
            step(number)
        seconds += now() - began
        if (reached := accuracy()) >= GOAL or done >= MAX_STEPS:
            break
    return {"seconds": seconds, "steps": done, "accuracy": reached}


def ours_to_goal(encoders: Encoders, features: list[Tensor]) -> Figures:
    """From raw features, so fitting the scaling and building the agents are on the clock."""
    config, began, agents = encoders.config, now(), []
    for number, ((_, keys), raw) in enumerate(zip(config.population, features, strict=True)):
        scaling = Scaling(raw.shape[1], keys.components)
        scaling.fit(raw[encoders.views.training_rows])
        agents.append(make_agent(config, number, Table(scaling(raw).features)))
    game, schedule = make_game(encoders), make_schedule(config, config.train.steps)
    trainer = make_trainer(config, agents, game, schedule, encoders.hardware)
    setting_up, exam = now() - began, make_exam(config, game, "val")
    run = seconds_to_goal(trainer.step, lambda: exam.accuracy(agents, [(0, 1)])[0, 1], 5)
    return run | {"seconds": run["seconds"] + setting_up}


def egg_to_goal(egg: ModuleType, encoders: Encoders, features: list[Tensor]) -> Figures:
    device = encoders.hardware.device
    (deal,) = make_exam(encoders.config, make_game(encoders), "val").deals
    torch.manual_seed(encoders.config.seed)
    pair = EggPair(egg, PAPER, "gumbel", (features[0].to(device), features[1].to(device)))
    rows = torch.from_numpy(encoders.views.training_rows).to(device)
    return seconds_to_goal(
        lambda _: pair.step(rows), partial(pair.accuracy, deal.candidates, deal.target), 20
    )


def time_to_accuracy(egg: ModuleType | None, data: Path | None) -> Figures:
    runs: dict[str, list[Figures]] = {"ours": [], "peer": []}
    for seed in SEEDS:
        agents = [{"name": "conv", "roles": "sender"}, {"name": "conv-rl", "roles": "receiver"}]
        keys = {"data": {"path": data and str(data), "max_classes": 10}, "vision": {"backbone": "resnet50"}}
        config, hardware = validate(Config, {**keys, "seed": seed, "agents": agents}), Hardware.choose()
        encoders = Encoders.of(config, make_images(config), hardware)
        features = [torch.from_numpy(encoders[n].raw(np.arange(len(encoders.views)))) for n in (0, 1)]
        runs["ours"].append(ours_to_goal(encoders, features))
        if egg:
            runs["peer"].append(egg_to_goal(egg, encoders, features))
    return compare(*([run["seconds"] for run in side] for side in runs.values())) | {
        "runs": runs,
        "images": str(data or "scenes"),
    }


def features(data: Path | None) -> Figures:
    if data:
        return features_of([entry.path for entry in list_images(data)[:FILES]])
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.jpg") for number in range(FILES)]
        for file, scene in zip(files, load_images().pictures, strict=False):
            scene.open(450).save(file)
        return features_of(files)


def features_of(files: list[Path]) -> Figures:
    """Seconds a file, from JPEG to ResNet-50's pooled features."""
    hardware = Hardware.choose()
    model = timm.create_model("resnet50", pretrained=True, num_classes=0).eval().to(hardware.device)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def load(batch: list[Path]) -> Tensor:
        return torch.stack([transform(Image.open(file).convert("RGB")) for file in batch])

    @torch.no_grad()
    def peer() -> Tensor:
        return torch.cat(
            [model(batch.to(hardware.device)) for batch in DataLoader(files, 32, collate_fn=load)]
        )

    views = Views(ImageSet.unsorted([Photograph(file, "", "") for file in files]), 1)
    backbone = build_backbone("resnet50", None, weights=True).whole()

    def ours(network: FrozenNetwork) -> Tensor:
        return torch.cat([network(torch.from_numpy(pixels)).mean((1, 2)) for pixels in views.pixels(224)])

    rivals = {"ours": partial(ours, FrozenNetwork(backbone, hardware)), "peer": peer}
    if hardware.bf16:
        rivals["fp32"] = partial(ours, FrozenNetwork(backbone, Hardware(hardware.device)))
    seconds = {name: [s / len(files) for s in times] for name, times in interleave(rivals, rounds=3).items()}
    return compare(seconds["ours"], seconds["peer"]) | {
        "fp32": compare(seconds.get("fp32", seconds["ours"]), seconds["peer"])
    }
