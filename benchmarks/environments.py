"""How fast the envs step, and how soon PPO learns on them.

python benchmarks/environments.py [--json OUT]
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from timing import Figures, compare, interleave, main

import refpop.envs  # noqa: F401
from refpop.envs.sb3 import policy_partner

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from sb3_invent_a_language import take_turns
from sb3_scripted import accuracy, learner

ROUNDS, COPIES, SEEDS = 15, 1024, range(3)
LIMIT_SECONDS = 300


def play_episode(env: Any, actions: dict[str, Any]) -> None:
    env.reset()
    for agent in env.agent_iter():
        _, _, terminated, truncated, _ = env.last()
        env.step(None if terminated or truncated else actions[agent])


def aec_turn(name: str, **length: int) -> Figures:
    """Seconds a turn, in episodes of the same length as rock-paper-scissors'."""
    envs = {
        "ours": pettingzoo.make("aec", name, **length),
        "peer": pettingzoo.make("aec", "classic/rps-v2", max_cycles=ROUNDS),
    }
    rivals = {
        name: partial(
            play_episode, env, {agent: env.action_space(agent).sample() for agent in env.possible_agents}
        )
        for name, env in envs.items()
    }
    seconds = interleave(rivals, rounds=7, calls=300)
    return compare(*(list(np.divide(seconds[name], 2 * ROUNDS)) for name in envs))


def batched_game(name: str) -> Figures:
    """Seconds a game: the batched env is `ours`, and the single one is `peer`."""
    single, batched = gymnasium.make(name), gymnasium.make_vec(name, COPIES)
    action, actions = single.action_space.sample(), batched.action_space.sample()
    single.reset(seed=0)
    batched.reset(seed=0)

    def one_by_one() -> None:
        for _ in range(COPIES):
            if single.step(action)[2]:
                single.reset()

    seconds = interleave({"ours": lambda: batched.step(actions), "peer": one_by_one}, rounds=7, calls=20)
    return compare(*(list(np.divide(times, COPIES)) for times in seconds.values()))


def against_the_script(role: str, seed: int) -> Iterator[Callable[[str], float]]:
    model = learner(role, seed)
    while True:
        model.learn(4096, reset_num_timesteps=False)
        yield lambda split: accuracy(model, role, split=split)


def together(seed: int) -> Iterator[Callable[[str], float]]:
    for sender, receiver in take_turns(seed):
        yield lambda split, s=sender, r=receiver: accuracy(
            r, "receiver", partner=policy_partner(s), split=split
        )


def time_to(goal: float, training: Callable[[int], Iterator[Callable[[str], float]]]) -> Figures:
    """Seconds until validation accuracy reaches the goal, checks included, and test accuracy then."""
    runs = []
    for seed in SEEDS:
        began = time.perf_counter()
        for score in training(seed):
            reached = score("val") >= goal
            seconds = time.perf_counter() - began
            if reached or seconds > LIMIT_SECONDS:
                runs.append({"seconds": seconds, "reached": bool(reached), "test_accuracy": score("test")})
                break
    return {"goal": goal, "runs": runs}


if __name__ == "__main__":
    jobs = {
        "aec_turn": partial(aec_turn, "refpop/referential-v0", rounds=ROUNDS),
        "attribute_aec_turn": partial(aec_turn, "refpop/attribute-v0", games=ROUNDS),
        "batched_sender": partial(batched_game, "refpop/Sender-v0"),
        "batched_receiver": partial(batched_game, "refpop/Receiver-v0"),
        "batched_attribute_speaker": partial(batched_game, "refpop/AttributeSpeaker-v0"),
        "ppo_sender": partial(time_to, 0.9, partial(against_the_script, "sender")),
        "ppo_receiver": partial(time_to, 0.9, partial(against_the_script, "receiver")),
        "ppo_together": partial(time_to, 0.6, together),
    }
    main(__doc__, lambda _: jobs)
