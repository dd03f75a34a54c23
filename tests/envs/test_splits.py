"""Features that a run learned bring that run's split."""

import shutil
from dataclasses import dataclass

import gymnasium
import numpy as np
import pettingzoo
import pytest
from helpers import quick_keys
from PIL import Image

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError
from refpop.datasets.imageset import SPLITS
from refpop.datasets.loading import load_images
from refpop.envs.partners import Partner
from refpop.runners.api import train


@dataclass
class Learned:
    """Stands in for `run.features(name)`."""

    images: object

    def __call__(self, images):
        return np.linspace(0, 1, 22 * len(images)).reshape(-1, 22)


def digests(images, split):
    return {images.pictures[image].digest for image in images.splits[split]}


def dealt(split, **settings):
    """The images that the env really shows."""
    env = pettingzoo.make("parallel", "refpop/referential-v0", split=split, distractors=2, **settings)
    shown = set()
    for game in range(300):
        env.reset(seed=None if game else 0)
        shown |= {env.game.images.pictures[image].digest for image in env.state()[1:4]}
    return shown


@pytest.mark.parametrize("split", SPLITS)
def test_the_runs_split_is_used_with_no_data_or_the_same_images_anywhere(split, photos, tmp_path):
    run = load_images(photos, seed=1)
    assert digests(run, split) != digests(load_images(photos), split)
    for data in (None, photos, shutil.copytree(photos, tmp_path / "moved")):
        assert dealt(split, data=data, observations={"receiver": Learned(run)}) == digests(run, split)


def test_a_run_on_some_of_the_classes_keeps_its_split_among_all(photos):
    run = load_images(photos, seed=1, max_classes=2)
    with pytest.warns(UserWarning, match="40 of these 80 images belong to a run"):
        shown = dealt("test", data=photos, observations=Learned(run))
    assert shown & {picture.digest for picture in run.pictures} == digests(run, "test") < shown


def test_an_image_set_loses_the_images_that_the_run_has_in_another_split(photos):
    run, other = load_images(photos, seed=1), load_images(photos, split="class")
    with pytest.warns(UserWarning, match="16 of the 20 images of the test split are in another split"):
        shown = dealt("test", data=other, observations=Learned(run))
    assert shown == digests(run, "test") & digests(other, "test")


def test_saving_the_training_images_again_does_not_make_them_a_test(photos, tmp_path):
    run = load_images(photos, seed=1)
    for picture in run.pictures:
        (tmp_path / picture.name).parent.mkdir(exist_ok=True)
        Image.open(picture.path).save((tmp_path / picture.name).with_suffix(".jpg"), quality=95)
    with pytest.warns(UserWarning, match="or are copies"):
        env = gymnasium.make(
            "refpop/Sender-v0", data=tmp_path, observations=Learned(run), split="test", distractors=1
        )
    ours, theirs = (
        {images.pictures[image].name[:-4] for image in images.splits["test"]}
        for images in (env.unwrapped.game.images, run)
    )
    assert set() < ours <= theirs


def test_a_folder_that_needs_keys_is_read_as_the_run_read_it(photos, tmp_path):
    for picture in load_images(photos).pictures:
        part = "first" if int(picture.path.stem) < 15 else "second"
        (tmp_path / "data" / part / picture.name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(picture.path, tmp_path / "data" / part / picture.name)
    with pytest.raises(InputError, match="settle it"):
        dealt("test", data=tmp_path / "data")
    run = load_images(tmp_path / "data", folders={"train": "first", "test": "second"})
    assert dealt("test", data=tmp_path / "data", observations=Learned(run)) == digests(run, "test")


def test_two_runs_play_on_what_both_held_out_or_are_refused(photos):
    first, second = (load_images(seed=seed) for seed in (1, 2))
    partner = Partner(lambda seen: np.ones((len(seen), 3), int), Learned(first), {"data": first})
    with pytest.warns(UserWarning, match="left out"):
        env = gymnasium.make(
            "refpop/Receiver-v0", partner=partner, observations=Learned(second), split="test"
        )
    shared = digests(env.unwrapped.game.images, "test")
    assert digests(first, "test") & digests(second, "test") <= shared <= digests(first, "test")
    assert not shared & (digests(second, "train") | digests(second, "val"))

    one, *others = (load_images(photos, split="class", seed=seed) for seed in range(4))
    other = next(other for other in others if digests(other, "test") != digests(one, "test"))
    with pytest.raises(InputError, match="20 of the 20 images of the test split are in another split"):
        dealt("test", observations={"sender": Learned(one), "receiver": Learned(other)})
    with pytest.raises(InputError, match="no image in common"):
        dealt("test", observations={"sender": Learned(one), "receiver": Learned(first)})


def test_the_attribute_game_takes_the_images_of_its_scores():
    run = load_images(seed=1, max_classes=3)
    env = gymnasium.make("refpop/AttributeSpeaker-v0", scores={"speaker": Learned(run)}, split="test")
    assert env.unwrapped.game.images is run


def test_a_real_run_brings_its_split_and_is_no_guest_at_a_test_that_it_trained_on(features, tmp_path):
    keys = quick_keys(data={"path": str(features)})
    keys["train"] |= {"steps": 2}
    first, second = (train(keys | {"seed": seed}, out=tmp_path / str(seed), quiet=True) for seed in (1, 2))
    name = first.names[0]
    for data in (None, features):
        assert dealt("test", data=data, observations=first.features(name)) == digests(first.images, "test")
    env = gymnasium.make("refpop/Sender-v0", partner=first.receiver(name), data=features)
    assert env.unwrapped.game.images is first.images
    with pytest.raises(InputError, match="its run learned from"):
        first.cross_play(senders={"guest": second.sender(name)})
