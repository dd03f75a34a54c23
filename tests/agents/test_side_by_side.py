"""Faster ways to the same features."""

import copy
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from torch import nn

from refpop.agents.encoders.adam import Adam
from refpop.agents.encoders.backbones import channels_last
from refpop.agents.encoders.clustering import find_centres
from refpop.agents.encoders.convnet import ConvNet
from refpop.agents.encoders.convolutions import Pointwise, Winograd
from refpop.agents.encoders.scaling import ScalingOptions
from refpop.agents.encoders.trained import TrainedEncoder, train_side_by_side
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.common.hardware import CPU, initialising
from refpop.common.progress import silent
from refpop.common.threads import stop_if_abandoned, streamed
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views
from refpop.runners.config.encoders import encoder_builder
from refpop.runners.config.schema import AgentKeys


@contextmanager
def cores(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("size", [(1, 1), (4, 8), (7, 7), (5, 14)])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("form", "kernel", "stride"), [(Winograd, 3, 1), (Pointwise, 1, 1), (Pointwise, 1, 2)]
)
@torch.no_grad()
@initialising(0)
def test_a_faster_convolution_gives_the_same_maps(size, bias, form, kernel, stride):
    layer = nn.Conv2d(6, 10, kernel, stride, kernel // 2, bias=bias)
    fast = form(layer)
    for maps in (torch.randn(3, 6, *size), torch.randn(1, 6, *size)):
        torch.testing.assert_close(fast(maps), layer(maps), atol=2e-5, rtol=0)
        fast = copy.deepcopy(fast)


def test_adam_takes_torchs_steps_whatever_the_weights_layout():
    def trained(optimiser, layout):
        with initialising(0):
            layer, maps = layout(nn.Conv2d(3, 4, 3)), torch.randn(2, 3, 5, 5)
        steps = optimiser([{"params": layer.parameters(), "lr": 0.1}])
        for _ in range(5):
            layer(maps).square().sum().backward()
            steps.step()
            steps.zero_grad()
        return layer.weight

    torch.testing.assert_close(trained(Adam, channels_last), trained(torch.optim.Adam, lambda layer: layer))


def test_k_means_is_as_tight_as_scikit_learns_and_finds_no_more_centres_than_points():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(400, 8)) + 2 * rng.normal(size=(10, 8)).repeat(40, 0)).astype(np.float32)
    spread = np.square(points[:, None] - find_centres(points, 10, 0, tries=5)).sum(2).min(1).sum()
    assert spread < 1.02 * KMeans(10, n_init=5, random_state=0).fit(points).inertia_
    assert len(find_centres(points[:3].repeat(20, 0), 10, 0, tries=2)) == 3
    assert len(find_centres(points[:1].repeat(50, 0), 10, 0, tries=2)) == 1


def test_a_stream_keeps_its_order_and_an_error_ends_the_work_beside_it():
    begun = threading.Event()

    def work(item):
        if item == 0:
            begun.wait()
            raise ValueError("first")
        begun.set()
        while True:
            stop_if_abandoned()

    with cores(2):
        assert list(streamed(str, range(50))) == list(map(str, range(50)))
        with pytest.raises(ValueError, match="first"):
            list(streamed(work, range(5)))


class Drawing(ConvNet):
    def fit(self, lessons):
        assert threading.current_thread() is threading.main_thread()
        self.head.bias.data.normal_()


def test_encoders_that_train_side_by_side_are_those_that_train_alone(photos):
    trunk = Trunk(Vision("small", "none", 32), Views.of(load_images(photos), 2), 0, CPU, silent)
    parts = [
        AgentKeys.model_validate({"encoder": {"type": kind, "epochs": 0.2}}).encoder
        for kind in ("protopnet", "protopnet", "convnet", "concept_whitening")
    ]
    builds = [*(encoder_builder(part, 4) for part in parts), lambda body: Drawing(body, 4)]
    common = {"name": "ann", "views": trunk.views, "options": ScalingOptions(8), "trunk": trunk}
    alone = [TrainedEncoder(seed=n, build=build, recipe="alone", **common) for n, build in enumerate(builds)]
    together, rows = [replace(each, recipe="together") for each in alone], np.arange(len(trunk.views))
    with cores(1):
        expected = [each.raw(rows) for each in alone]
    with cores(2):
        train_side_by_side(together)
    assert [each.done for each in together] == [True] * 4 + [False]
    with cores(1):
        np.testing.assert_equal([each.raw(rows) for each in together], expected)


def test_training_on_the_small_backbone_loads_no_library_that_it_does_not_need():
    code = "import sys, refpop.runners.train; print({'timm', 'sklearn', 'torch._dynamo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
