"""Run a saved encoder on any images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from refpop.agents.encoders.base import Body, Encoder
from refpop.agents.encoders.lessons import BATCH_SIZE, load_inputs
from refpop.agents.encoders.scaling import Scaling
from refpop.agents.encoders.trunks import Trunk
from refpop.agents.hardware import initialising
from refpop.datasets.cache import hash_file
from refpop.datasets.errors import InputError


@dataclass(eq=False)
class SavedTrunk(Trunk):
    """A trunk whose weights are a file in a run folder."""

    file: Path

    @cached_property
    def weights_key(self) -> object:
        return self.vision.backbone, hash_file(self.file)

    @cached_property
    def weights(self) -> Path:
        return self.file


@torch.no_grad()
def restored_table(
    trunk: SavedTrunk, build: Callable[[Body], Encoder], encoder_file: Path, scaling_file: Path
) -> Tensor:
    """The scaled features [N, D] of the trunk's views, on the CPU."""
    try:
        with initialising(0):
            encoder = build(trunk.vision.divide(trunk.backbone)[1])
        encoder.load_state_dict(load_file(encoder_file))
        saved = load_file(scaling_file)
        scaling = Scaling(len(saved["mean"]), saved["axes"].shape[1] if "axes" in saved else None)
        scaling.load_state_dict(saved)
    except (FileNotFoundError, KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(f"a file in '{encoder_file.parent}' is missing or damaged; restore it") from error
    device = trunk.hardware.device
    encoder.to(device).eval()
    table = torch.empty(len(trunk.views), scaling.width)
    for rows in np.array_split(np.arange(len(trunk.views)), -(-len(trunk.views) // BATCH_SIZE)):
        inputs = load_inputs(trunk.inputs, rows, device)
        with trunk.hardware.autocast():
            features = encoder(inputs).features
        table[rows] = scaling(features.float().cpu())
    return table
