"""The referential game for PettingZoo."""

from typing import Any

from refpop.envs.adapters.pettingzoo import AECAdapter, ParallelAdapter
from refpop.envs.referential.episode import ReferentialEpisode


class ReferentialEnv(AECAdapter):
    """A sender describes a target image, and a receiver picks it out from among distractors.

    In each round the schedule pairs senders with receivers, and each pair takes two turns.

    | agent        | observes                                           | acts                      |
    | ------------ | -------------------------------------------------- | ------------------------- |
    | `sender_i`   | the target                                         | `max_length` symbols      |
    | `receiver_j` | `message`, and `candidates` with the target hidden | the position of its choice |

    Both earn 1 if the choice is the target, and 0 if not. `info["partner"]` is the number of the other
    player, or -1 for an agent that sits the round out, which observes zeros.

    Args:
        senders, receivers: how many of each.
        rounds: in an episode. By default, as many as it takes for all to meet.
        schedule: `round_robin`, `random`, or a function (round, senders, receivers, rng) -> pairs of numbers.
        render_mode: `rgb_array`, `human` or `ansi`.
        **settings: those of `ReferentialGame`.
    """

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__("referential_v0", ReferentialEpisode(**settings), render_mode)


class ParallelReferentialEnv(ParallelAdapter):
    """`ReferentialEnv` with two steps a round. `info["acts"]` says whose action counts."""

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__("referential_v0", ReferentialEpisode(**settings), render_mode)
