import pickle
import shutil

import gymnasium
import numpy as np
import pytest
from helpers import results_of

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError
from refpop.runners.saved import Run


def test_a_moved_run_without_its_cache_scores_as_it_did(mixed_run, tmp_path, monkeypatch):
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path / "empty"))
    run = Run(shutil.copytree(mixed_run, tmp_path / "moved"))
    guests = {"copy": run.sender("conv"), "mute": lambda target: [0] * 10}
    scores = run.cross_play(senders=guests, receivers={"twin": run.receiver("cw")})
    for pair in results_of(mixed_run)["test"]["pairs"]:
        assert scores[pair["sender"], pair["receiver"]] == pytest.approx(pair["accuracy"], abs=0.002)
    assert scores["copy", "twin"] == pytest.approx(scores["conv", "cw"], abs=0.002)
    assert scores["mute", "proto"] == pytest.approx(1 / 6, abs=0.03)


def test_an_agent_partners_in_one_line_on_other_images_too_and_pickles(mixed_run, photos):
    run = Run(mixed_run)
    env = gymnasium.make_vec(
        "refpop/Sender-v0", 300, partner=run.receiver("cw"), observations=run.features("conv"), data=photos
    )
    env = pickle.loads(pickle.dumps(env))
    assert np.mean(env.step(run.sender("conv").act(env.reset(seed=0)[0]))[1]) > 0.35


def test_mistakes_are_named(mixed_run, photos, tmp_path):
    with pytest.raises(InputError, match="did you mean 'proto'"):
        Run(mixed_run).sender("protto")
    with pytest.raises(InputError, match="is this the folder of a run"):
        Run(tmp_path)
    with pytest.raises(InputError, match="differ from those"):
        Run(mixed_run, data=photos).sender("conv")
