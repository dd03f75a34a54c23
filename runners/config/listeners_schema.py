"""The config keys of `refpop listeners`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field

from refpop.common.options import AnyCase, Count, Positive, Share
from refpop.runners.config.parts import part_of
from refpop.runners.config.schema import AnyPart, Config, Setting, VisionKeys
from refpop.runners.config.sections import OneOrMore, Section

Policy = Literal["epsilon_greedy", "active", "random_sampling", "no_embedding", "reactive", "random", "bayes"]
Unique = AfterValidator(lambda values: tuple(dict.fromkeys(values)))


class PerceptionKeys(Section):
    epochs: Positive = 3.0
    """Passes over the training views."""
    learning_rate: Positive = 3e-4
    """For the backbone's weights."""
    listener_vision: VisionKeys | None = None
    """Keys of `vision` that differ for listeners, who then get their own module. By default they share."""


class ListenerKeys(Section):
    by: Annotated[Literal["random", "type"], AnyCase] = "random"
    """What a cluster finds hard: `random` attributes, or all of one `type`, with a cluster a type."""
    clusters: Annotated[int, Field(ge=2, le=1000)] = 25
    """How many random clusters."""
    per_cluster: Annotated[int, Field(ge=1, le=1000)] = 100
    """Listeners in a cluster. Each split has its own."""
    hard_share: Share = 0.9
    """The share of attributes that a random cluster finds hard."""


class SpeakerKeys(Section):
    hidden: Annotated[int, Field(ge=1, le=1024)] = 50
    """Size of the embedding, and of the LSTM's two layers."""
    epsilon: Share = 0.1
    """How often `epsilon_greedy` and `no_embedding` practise a random attribute."""
    updates: Count = 1000
    """Each fits 6,400 games."""
    learning_rate: Positive = 7e-3
    """Adam's. It holds for half the updates, then falls to zero."""


class ScoringKeys(Section):
    practice_games: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1000)], ...], OneOrMore, Field(min_length=1)
    ] = (
        1,
        5,
        10,
        20,
        40,
        80,
        100,
    )
    """Reward is reported after each of these: by default 1, 5, 10, 20, 40, 80 and 100."""
    games: Annotated[int, Field(ge=1, le=100)] = 5
    """Evaluation games in an episode."""
    episodes: Annotated[int, Field(ge=2, le=1_000_000)] = 5000
    """Episodes for the rewards, in validation and in the test."""
    cluster_episodes: Annotated[int, Field(ge=2, le=1_000_000)] = 50_000
    """Test episodes for k-means."""


class ListenersConfig(Setting):
    perception: PerceptionKeys = PerceptionKeys()
    listeners: ListenerKeys = ListenerKeys()
    speaker: SpeakerKeys = SpeakerKeys()
    evaluation: ScoringKeys = ScoringKeys()
    policies: Annotated[tuple[Annotated[Policy, AnyCase], ...], OneOrMore, Field(min_length=1), Unique] = (
        get_args(Policy)
    )
    """Which speakers to run: by default all seven."""
    callbacks: Annotated[tuple[Annotated[AnyPart, part_of("callbacks")], ...], OneOrMore] = ()
    """[Your own](#callbacks), told of every logged update."""


def kind_of(*trees: Mapping[str, Any]) -> type[Config] | type[ListenersConfig]:
    """Which game these configs are for, told by the keys that only it has."""
    given = {str(key).lower() for tree in trees for key in tree}
    only_ours = ListenersConfig.model_fields.keys() - Config.model_fields.keys()
    return ListenersConfig if given & only_ours and "agents" not in given else Config
