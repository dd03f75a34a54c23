from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList, FlattenObservation, RecordEpisodeStatistics

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError
from refpop.datasets.loading import load_images
from refpop.envs.channel import Channel
from refpop.envs.referential.scripted import scripted_code

IDS = ["refpop/Sender-v0", "refpop/Receiver-v0"]


def flat(observations):
    return observations["candidates"] if isinstance(observations, dict) else observations


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"observations": "pixels", "rounds": 3}])
@pytest.mark.parametrize("name", IDS)
def test_check_env_passes(name, settings):
    check_env(gymnasium.make(name, **settings).unwrapped)


@pytest.mark.parametrize("name", IDS)
def test_copies_differ_one_seed_repeats_them_and_every_step_is_a_game(name):
    env = gymnasium.make_vec(name, num_envs=64, rounds=2)
    assert type(env).__name__ == "SoloVectorEnv"
    assert env.reset(seed=3)[0] in env.observation_space
    env = DictInfoToList(RecordEpisodeStatistics(env))
    first = flat(env.reset(seed=3)[0])
    assert len(np.unique(first, axis=0)) > 55
    assert np.array_equal(first, flat(env.reset(seed=3)[0]))
    steps = [env.step(env.action_space.sample()) for _ in range(4)]
    assert [step[2].all() for step in steps] == [False, True, False, True]
    assert [info["episode"]["r"] for info in steps[3][4]] == (steps[2][1] + steps[3][1]).tolist()


def test_the_scripted_code_names_attributes_or_else_the_class(photos):
    scenes = load_images()
    index = next(i for i, scene in enumerate(scenes.pictures) if "large solid yellow triangle" in scene.name)
    assert scripted_code(scenes, Channel(10, 3))[index].tolist() == [3, 2, 3]
    images = load_images(photos)
    codes = scripted_code(images, Channel(3, 3))
    assert [codes[images.labels == label][0].tolist() for label in range(4)] == [
        [1, 1, 0],
        [2, 1, 0],
        [1, 2, 0],
        [2, 2, 0],
    ]


def test_any_function_is_a_partner():
    def say_the_shape(target):
        return [1 + target[:5].argmax(), 0, 9]

    def find_the_shape(seen):
        assert seen["message"][1:].tolist() == [0, 0]
        return seen["candidates"][:, seen["message"][0] - 1].argmax()

    for name, partner, policy in zip(
        IDS, (find_the_shape, say_the_shape), (say_the_shape, find_the_shape), strict=True
    ):
        env = gymnasium.make(name, partner=partner, sampling="other_classes", distractors=1, rounds=400)
        observation, total = env.reset(seed=0)[0], 0
        for _ in range(400):
            observation, reward, *_ = env.step(policy(observation))
            total += reward
        # The distractor has the same shape in 5 of the 29 other classes, and then it is a coin toss.
        assert total / 400 == pytest.approx(1 - 5 / 29 / 2, abs=0.04)


def test_bad_actions_partners_and_order_are_refused():
    env = gymnasium.make_vec(IDS[1], num_envs=2)
    with pytest.raises(ResetNeeded):
        env.step([0, 0])
    env.reset(seed=0)
    with pytest.raises(InputError, match=r"a choice must be integers of shape \(2,\), from 0 to 5"):
        env.step([0, 6])
    with pytest.raises(InputError, match="a message must be"):
        gymnasium.make(IDS[1], partner=lambda target: [1]).reset()
    single = gymnasium.make(IDS[1])
    single.reset()
    single.step(0)
    with pytest.raises(ResetNeeded):
        single.step(0)


@pytest.mark.parametrize("context", ["spawn", "fork"])
def test_envs_work_in_subprocesses(context, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    makers = [partial(gymnasium.make, f"refpop.envs:{IDS[1]}")] * 2
    here = gymnasium.vector.SyncVectorEnv(makers)
    expected = here.reset(seed=0)[0], here.step([0, 1])[1]
    there = gymnasium.vector.AsyncVectorEnv(makers, context=context)
    request.addfinalizer(partial(there.close, terminate=True))
    there.reset_async(seed=0)
    np.testing.assert_equal((there.reset_wait(timeout=60)[0], there.step([0, 1])[1]), expected)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize(("name", "length"), [(IDS[1], "rounds"), ("refpop/AttributeSpeaker-v0", "games")])
def test_each_autoreset_mode_steps_as_gymnasiums_own_vector_env_does(name, length, mode):
    ours = FlattenObservation(gymnasium.make_vec(name, 1, autoreset_mode=mode, **{length: 2}))
    theirs = gymnasium.make_vec(name, 1, "sync", {"autoreset_mode": mode}, **{length: 2})
    theirs = FlattenObservation(theirs)
    np.testing.assert_equal(ours.reset(seed=0), theirs.reset(seed=0))
    for _ in range(7):
        step = ours.step(np.array([1]))
        np.testing.assert_equal(step, theirs.step(np.array([1])))
        if mode is AutoresetMode.DISABLED and step[2].all():
            with pytest.raises(ResetNeeded):
                ours.step(np.array([1]))
            np.testing.assert_equal(*(env.reset(options={"reset_mask": step[2]}) for env in (ours, theirs)))


def test_what_a_batch_cannot_do_is_refused():
    with pytest.raises(InputError, match="choose from NEXT_STEP"):
        gymnasium.make_vec(IDS[0], 2, autoreset_mode="later")
    with pytest.raises(InputError, match="reset all or none"):
        gymnasium.make_vec(IDS[0], 2).reset(options={"reset_mask": np.array([True, False])})


def test_a_single_sender_meets_the_channels_noise_once():
    heard = []
    env = gymnasium.make(
        IDS[0], partner=lambda seen: heard.append(seen["message"]) or 0, noise=0.5, rounds=400
    )
    env.reset(seed=0)
    for _ in range(400):
        env.step([1, 1, 1])
    assert np.mean(np.equal(heard, 1)) == pytest.approx(0.5 + 0.5 / 9, abs=0.05)
