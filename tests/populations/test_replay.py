"""A CUDA graph repeats kernels on the same memory and runs no Python. A tape of operations does that here."""

from dataclasses import replace

import pytest
import torch
from helpers import toy_population, weights_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from refpop.common.hardware import CPU, Hardware
from refpop.populations.replay import ReplayedRounds

AGENTS = [
    {
        "name": "a",
        "count": 2,
        "listener_model": True,
        "learner": {"type": "gumbel", "final_temperature": 0.3},
    },
    {"name": "b", "learner": "reinforce", "sender": "gru"},
]
GAME = {"vocab_size": 8, "max_length": 3, "noise": 0.1, "length_cost": 0.1}
TRAIN = {"steps": 10, "batch_size": 16, "different_views": True}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in operation.tags
        output = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, output))
        return output

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, output in self.operations:
            for kept, new in zip(tree_leaves(output), tree_leaves(operation(*args, **kwargs)), strict=True):
                if kept is not None and kept is not new:
                    kept.data.copy_(new)


class TapedRounds(ReplayedRounds):
    tapes = ()

    def capture(self, work):
        work()
        with Tape() as tape:
            work()
        self.tapes += (tape,)
        return tape.replay


def learned(prepare, hardware=CPU):
    toy, agents = toy_population(AGENTS, hardware, game=GAME, train=TRAIN)
    trainer = toy.trainer(agents)
    rows = torch.arange(len(trainer.game.items.labels), device=hardware.device)
    trainer.game.items = replace(trainer.game.items, views=torch.stack([rows, rows.roll(4), rows.roll(8)], 1))
    prepare(trainer)
    for step in range(10):
        trainer.step(step, measure=step == 6)
    trainer.check_finite()
    roles = [role for agent in agents for role in (agent.speaker, agent.receiver)]
    return trainer, torch.cat(list(map(weights_of, roles)))


def using(kind):
    def prepare(trainer):
        old = trainer.rounds
        trainer.rounds = kind(old.agents, old.game, old.schedule, old.training, old.hardware)

    return prepare


def test_replayed_steps_teach_what_played_steps_do(monkeypatch):
    monkeypatch.setattr("refpop.populations.rounds.thread_count", lambda: 1)
    monkeypatch.setattr("refpop.populations.rounds.on_threads", lambda work, items: list(map(work, items)))
    monkeypatch.setattr("refpop.common.streams.LONGEST_STRETCH", 0)  # as on any other device
    trainer, replayed = learned(using(TapedRounds))
    assert sorted(tape.replays for tape in trainer.rounds.tapes) == [3, 4]
    torch.testing.assert_close(replayed, learned(lambda _: None)[1], atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_graphs_teach_what_played_steps_do():
    cuda = Hardware.choose("cuda", "fp32")
    replayed, played = (learned(prepare, cuda)[1] for prepare in (using(ReplayedRounds), lambda _: None))
    torch.testing.assert_close(replayed, played, atol=1e-3, rtol=0)
