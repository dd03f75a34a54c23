"""Rounds that a GPU replays as CUDA graphs, so that Python does not launch each kernel again."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.common.hardware import Hardware
from refpop.envs.pairing import Pair
from refpop.populations.games.base import Game
from refpop.populations.rounds import Gradients, Rounds, Training, Turn
from refpop.populations.schedule import Schedule

# Each holds a gradient for every weight. Round robin needs one less than there are agents.
MOST_GRAPHS = 64
Pairing = tuple[Pair, ...]


class Recording(NamedTuple):
    replay: Callable[[], object]
    learned: list[Gradients]
    gradients: dict[Tensor, Tensor]  # by weight; each replay fills them anew


class ReplayedRounds(Rounds):
    """A pairing is captured when it comes a second time. Whatever cannot be replayed is played as usual."""

    def __init__(
        self, agents: Sequence[Agent], game: Game, schedule: Schedule, training: Training, hardware: Hardware
    ) -> None:
        super().__init__(agents, game, schedule, training, hardware)
        self._recordings: dict[Pairing, Recording] = {}
        self._lately: deque[Pairing] = deque(maxlen=4 * MOST_GRAPHS)
        self._capturing = False
        self._generators = [hardware.generator(0) for _ in agents]
        self._views = torch.zeros(len(agents), 2, dtype=torch.int64, device=hardware.device)
        self._progress = torch.zeros((), device=hardware.device)

    def learn(self, pairs: Sequence[Pair], step: int, measure: bool = False) -> list[Gradients]:
        pairing = tuple(sorted(pairs))
        if measure or not self._is_static(pairing, step):
            return super().learn(pairs, step, measure)
        if pairing not in self._recordings:
            if pairing not in self._lately or len(self._recordings) == MOST_GRAPHS:
                self._lately.append(pairing)
                return super().learn(pairs, step)
            self._recordings[pairing] = self._record(pairing, step)
        recording = self._recordings[pairing]
        self._set_turns(pairing, step)
        recording.replay()
        for weight, gradient in recording.gradients.items():
            weight.grad = gradient
        return [
            Gradients({}, [(members, norms.clone()) for members, norms in each.norms])
            for each in recording.learned
        ]

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """Runs `work` twice, first to warm up. Returns what repeats its second run on the same memory."""
        with torch.cuda.device(self.hardware.device):
            graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            aside.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(aside):
                work()
            torch.cuda.current_stream().wait_stream(aside)
            for generator in self._generators:
                graph.register_generator_state(generator)
            with torch.cuda.graph(graph, self._memory, aside):
                work()
        return graph.replay

    def _is_static(self, pairs: Sequence[Pair], step: int) -> bool:
        """Users' code may do anything, and the sides of a stack must be equally far through their lives."""
        seeing = any(list(self.agents[agent].perception.parameters()) for pair in pairs for agent in pair)
        ages = {self.schedule.progress(sender, step) for sender, _ in pairs}
        return len(ages) == 1 and not seeing and all(map(self._is_ours, pairs))

    def _record(self, pairs: Sequence[Pair], step: int) -> Recording:
        weights = [weight for role in self.shapes for weight in role.parameters()]
        learned: list[Gradients] = []

        def work() -> None:
            for weight in weights:
                weight.grad = None
            learned[:] = Rounds.learn(self, pairs, step)

        self._set_turns(pairs, step)
        self._capturing = True
        replay = self.capture(work)
        self._capturing = False
        gradients: dict[Tensor, Tensor] = {
            weight: weight.grad for weight in weights if weight.grad is not None
        }
        return Recording(replay, learned, gradients)

    def _turn(self, pair: Pair, step: int) -> Turn:
        """A graph keeps the numbers that it was captured with, so it gets tensors in their place."""
        if not self._capturing:
            return super()._turn(pair, step)
        numbers: list[Any] = [*self._views[pair[0]], self._progress]
        return Turn(self._generators[pair[0]], *numbers)

    def _set_turns(self, pairs: Sequence[Pair], step: int) -> None:
        views = [(0, 0)] * len(self.agents)
        for pair in pairs:
            turn = super()._turn(pair, step)
            self._generators[pair[0]].manual_seed(turn.generator.initial_seed())
            views[pair[0]] = turn.view_factor, turn.view_offset
        self._views.copy_(torch.tensor(views), non_blocking=True)
        self._progress.fill_(turn.progress)

    @cached_property
    def _memory(self) -> Any:
        """Graphs can share it, because a step's gradients are used up before the next replay."""
        return torch.cuda.graph_pool_handle()
