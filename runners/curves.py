"""Which curves a run has. Population-wide ones sort first, so TensorBoard opens on those."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from refpop.agents.agent import Agent
from refpop.populations.loop import Stepped
from refpop.populations.pairing import Pair


def by_encoder(accuracies: Mapping[Pair, float], agents: Sequence[Agent]) -> dict[tuple[str, str], float]:
    groups = defaultdict(list)
    for (sender, receiver), accuracy in accuracies.items():
        groups[agents[sender].encoder_kind, agents[receiver].encoder_kind].append(accuracy)
    return {kinds: fmean(values) for kinds, values in groups.items()}


def points(event: Stepped, agents: Sequence[Agent], progress: float) -> dict[str, float]:
    """The value of each curve at this step, by tag."""
    values = defaultdict(list, {"all/games_per_second": [event.games_per_second]})
    for (sender, receiver), readings in event.readings.items():
        speaker = agents[sender].speaker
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
