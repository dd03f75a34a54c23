"""A step's pairs, and a validation's, played on several ranks. Rank 0 alone updates the weights."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.agents.scripts import ItemIndices
from refpop.common.errors import InputError
from refpop.common.hardware import initialising
from refpop.envs.pairing import Pair
from refpop.populations.evaluation import Exam, Tamper, all_pairs, as_spoken
from refpop.populations.rounds import Gradients, Rounds
from refpop.runners.ranks.crew import Crew, Helper
from refpop.runners.ranks.roles import Roles, State, can_travel

Share = list[list[Pair]]  # one rank's batches, each of which is learned from in one call


class Learned(NamedTuple):
    gradients: list[Tensor | None]
    state: State
    readings: dict[Pair, dict[str, float]]
    norms: list[tuple[list[int], Tensor]]  # by the places of the members among the roles


class SharedRounds(Rounds):
    def __init__(self, rounds: Rounds, crew: Crew, watched: bool) -> None:
        """If `watched`, callbacks may change anything at a logged step, so all is sent again after it."""
        super().__init__(rounds.agents, rounds.game, rounds.schedule, rounds.training, rounds.hardware)
        self._crew, self._watched = crew, watched
        self._travels = [can_travel(agent) for agent in self.agents]
        self._send_all()
        crew.hand_out({crew.helpers[0]: _draws_at_random})
        self._draws, self._outdated = any(crew.collect().values()), False

    def travels(self, pair: Pair) -> bool:
        return all(self._travels[agent] for agent in pair)

    def learn(self, pairs: Sequence[Pair], step: int, measure: bool = False) -> list[Gradients]:
        if self._outdated:
            self._send_all()
        own, *others = self._shares(pairs)
        shares = {rank: share for rank, share in zip(self._crew.helpers, others, strict=True) if share}
        roles = {rank: Roles.of(self.agents, _flat(share)) for rank, share in shares.items()}
        self._crew.hand_out(
            {
                rank: partial(_learn, share, step, measure, roles[rank].weights, roles[rank].state())
                for rank, share in shares.items()
            }
        )
        learned = [each for batch in own for each in Rounds.learn(self, batch, step, measure)]
        for rank, (gradients, state, readings, norms) in self._crew.collect().items():
            roles[rank].add_gradients(gradients)
            roles[rank].load_state(state)
            members = roles[rank].modules
            learned.append(Gradients(readings, [([members[i] for i in some], each) for some, each in norms]))
        self._outdated = measure and self._watched
        return learned

    def _send_all(self) -> None:
        agents = [
            agent if travels else Agent(agent.name, ItemIndices(), agent.channel)
            for agent, travels in zip(self.agents, self._travels, strict=True)
        ]
        try:
            self._crew.everywhere(partial(_keep, (agents, self.game, replace(self.schedule), self.training)))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise InputError(
                f"a part of your own cannot be sent to the other ranks ({error}); make it one that can be "
                "pickled, in a module that every rank can import, or run without torchrun"
            ) from None

    def _shares(self, pairs: Sequence[Pair]) -> list[Share]:
        """For each rank. A group is split only if its games do not depend on who is played together."""
        shares: list[Share] = [[] for _ in range(len(self._crew.helpers) + 1)]
        ours = [pair for pair in sorted(pairs) if self._is_ours(pair)]
        groups = self.groups(sorted(set(pairs) - set(ours)))
        staying = [
            group for group in (*groups, *([pair] for pair in ours)) if not all(map(self.travels, group))
        ]
        shares[0], loose = staying[:], _flat(self.groups(list(filter(self.travels, ours))))
        for group in (group for group in groups if group not in staying):
            if self._draws or len(group) == 1:
                min(shares, key=lambda share: len(_flat(share))).append(group)
            else:
                loose += group
        loads, remaining = [len(_flat(share)) for share in shares], iter(loose)
        for _ in loose:
            loads[loads.index(min(loads))] += 1
        for share, load in zip(shares, loads, strict=True):
            if batch := list(islice(remaining, load - len(_flat(share)))):
                share.append(batch)
        return shares


class SharedExam(Exam):
    def __init__(self, exam: Exam, rounds: SharedRounds, crew: Crew) -> None:
        vars(self).update(vars(exam))
        self._exam, self._rounds, self._crew = exam, rounds, crew

    def accuracy(
        self, agents: Sequence[Agent], pairs: Sequence[Pair], tamper: Tamper = as_spoken
    ) -> dict[Pair, float]:
        """The pairs of one receiver stay together, as it looks at the images once for all of them."""
        helpers, shares = self._crew.helpers, dict[int, list[Pair]]()
        travelling = list(filter(self._rounds.travels, pairs))
        for turn, receiver in enumerate(sorted({receiver for _, receiver in travelling})):
            if place := turn % (len(helpers) + 1):
                shares.setdefault(helpers[place - 1], []).extend(p for p in travelling if p[1] == receiver)
        jobs = {
            rank: partial(_score, self._exam, {n: agents[n] for pair in share for n in pair}, share, tamper)
            for rank, share in shares.items()
        }
        self._crew.hand_out(jobs, keep=True)
        elsewhere = set(_flat(shares.values()))
        scores = self._exam.accuracy(agents, [pair for pair in pairs if pair not in elsewhere], tamper)
        for theirs in self._crew.collect().values():
            scores |= theirs
        return {pair: scores[pair] for pair in pairs}


def _flat(batches: Iterable[Sequence[Pair]]) -> list[Pair]:
    return [pair for batch in batches for pair in batch]


def _keep(population: tuple[Any, Any, Any, Any], helper: Helper) -> None:
    if all_pairs(population[0]):
        helper.kept["rounds"] = Rounds(*population, helper.hardware)


def _draws_at_random(helper: Helper) -> bool:
    """Whether users' parts draw on a global generator, as dropout does. A group of pairs shares that one."""
    if (rounds := helper.kept.get("rounds")) is None:
        return False
    pairs, device = all_pairs(rounds.agents), helper.hardware.device
    each_role = {*{pair[0]: pair for pair in pairs}.values(), *{pair[1]: pair for pair in pairs}.values()}

    def drawn() -> list[float]:
        return [float(torch.rand((), device=each)) for each in ("cpu", device)]

    with initialising(0):
        untouched = drawn()
    with initialising(0), torch.no_grad():
        for pair in (pair for pair in each_role if not rounds._is_ours(pair)):
            rounds.play([pair], 0)
        return drawn() != untouched


def _learn(
    share: Share, step: int, measure: bool, weights: Sequence[Tensor], state: State, helper: Helper
) -> Learned:
    rounds: Rounds = helper.kept["rounds"]
    roles = Roles.of(rounds.agents, _flat(share))
    roles.load_weights(weights)
    roles.load_state(state)
    learned = [each for batch in share for each in rounds.learn(batch, step, measure)]
    return Learned(
        [weight.grad for weight in roles.weights],
        roles.state(),
        {pair: readings for each in learned for pair, readings in each.readings.items()},
        [
            (list(map(roles.modules.index, members)), norms)
            for each in learned
            for members, norms in each.norms
        ],
    )


def _score(
    exam: Exam, agents: dict[int, Agent], pairs: list[Pair], tamper: Tamper, _: Helper
) -> dict[Pair, float]:
    return exam.accuracy(cast(Sequence[Agent], agents), pairs, tamper)
