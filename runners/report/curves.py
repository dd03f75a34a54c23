"""Pairs' figures gathered into results and curves. Population-wide curves sort first in TensorBoard."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from refpop.agents.agent import Agent
from refpop.envs.pairing import Pair
from refpop.populations.schedule import Schedule
from refpop.populations.training import Stepped


def by_encoder(accuracies: Mapping[Pair, float], agents: Sequence[Agent]) -> dict[tuple[str, str], float]:
    groups = defaultdict(list)
    for (sender, receiver), accuracy in accuracies.items():
        groups[agents[sender].encoder_kind, agents[receiver].encoder_kind].append(accuracy)
    return {kinds: fmean(values) for kinds, values in groups.items()}


def describe_pairs(
    agents: Sequence[Agent],
    accuracies: Mapping[Pair, float],
    never_met: Collection[Pair],
    unconnected: Sequence[Pair] = (),
) -> dict[str, Any]:
    """A cross-play matrix as the results hold it."""
    groups = {
        "trained_together": {pair: value for pair, value in accuracies.items() if pair not in never_met},
        "never_met": {pair: value for pair, value in accuracies.items() if pair in never_met},
    }
    by_group = {name: by_encoder(group, agents) for name, group in groups.items()}
    return {
        "accuracy": fmean(accuracies.values()),
        **{f"{name}_accuracy": fmean(group.values()) if group else None for name, group in groups.items()},
        "by_encoder": [
            {"sender": kinds[0], "receiver": kinds[1], "accuracy": accuracy}
            | {f"{name}_accuracy": means.get(kinds) for name, means in by_group.items()}
            for kinds, accuracy in by_encoder(accuracies, agents).items()
        ],
        "pairs": [
            {
                "sender": agents[sender].name,
                "receiver": agents[receiver].name,
                "accuracy": accuracy,
                "trained_together": (sender, receiver) not in never_met,
            }
            for (sender, receiver), accuracy in accuracies.items()
        ],
        "unconnected_pairs": [
            [agents[sender].name, agents[receiver].name] for sender, receiver in unconnected
        ],
    }


def points(event: Stepped, agents: Sequence[Agent], schedule: Schedule) -> dict[str, float]:
    """The value of each curve at this step, by tag."""
    values = defaultdict(list, {"all/games_per_second": [event.games_per_second]} if event.readings else {})
    for (sender, receiver), readings in event.readings.items():
        speaker, progress = agents[sender].speaker, schedule.progress(sender, event.steps_done - 1)
        for name, value in (readings | (speaker.learner.readings(progress) if speaker else {})).items():
            values[f"all/{name}"].append(value)
            values[f"each_sender_{name}/{agents[sender].name}"].append(value)
        values[f"each_receiver_accuracy/{agents[receiver].name}"].append(readings["accuracy"])
    if event.validation:
        values["all/validation_accuracy"] = list(event.validation.values())
        values["all/validation_worst_pair"] = [min(event.validation.values())]
        for (speaking, listening), accuracy in by_encoder(event.validation, agents).items():
            values[f"by_encoder_validation/{speaking}_to_{listening}"] = [accuracy]
    return {tag: fmean(group) for tag, group in values.items()}
