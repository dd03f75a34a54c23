"""Where a command meets torchrun. A single process imports nothing more of this folder."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from refpop.common.errors import InputError

if TYPE_CHECKING:
    from refpop.populations.evaluation import Exam
    from refpop.populations.training import Trainer
    from refpop.runners.config.encoders import Encoders
    from refpop.runners.ranks.crew import Crew
    from refpop.runners.report.terminal import Terminal

# The processes that a rank starts inherit torchrun's variables, and are no ranks.
JOINED = "REFPOP_RANKS_JOINED"
_crews: dict[int, "Crew"] = {}  # by process, as a fork inherits this too


class Alone:
    """What a run offers to other ranks, when there are none."""

    def train_encoders(self, encoders: "Encoders") -> None:
        """They may be left in the cache."""

    def share(self, trainer: "Trainer", exam: "Exam") -> "Exam":
        """The trainer's pairs, and those of the exam that is returned."""
        return exam


def lead() -> bool:
    """Whether there are other ranks. It returns on rank 0 alone: the others serve it, and exit with it."""
    if _launched():
        from refpop.runners.ranks.crew import Crew, join, serve

        os.environ[JOINED] = "1"
        rank, links = join()
        if rank:
            serve(links[0])
            sys.exit(0)
        _crews[os.getpid()] = Crew(links)
    return os.getpid() in _crews


def lead_command(arguments: Sequence[str]) -> None:
    if lead() and arguments and arguments[0] != "train" and "--help" not in arguments:
        raise InputError(f"torchrun shares out only train; run 'refpop {arguments[0]}' without it")


def only_on_rank_0() -> None:
    """For work that writes and is not shared out, so that copies of it do not race."""
    if _launched() and os.environ["RANK"] != "0":
        raise InputError("torchrun shares out only train; do this on rank 0 alone, or without torchrun")


def _launched() -> bool:
    given = os.environ
    return (
        given.keys() >= {"RANK", "MASTER_ADDR"}
        and given.get("WORLD_SIZE", "1") != "1"
        and JOINED not in given
    )


def other_ranks(encoders: "Encoders", terminal: "Terminal") -> Alone:
    crew = _crews.get(os.getpid())
    if crew is None or threading.current_thread() is not threading.main_thread():
        return Alone()
    from refpop.runners.ranks.together import Together

    return Together(crew, encoders, terminal)
