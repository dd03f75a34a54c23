"""What a run offers to other ranks, when there are some."""

from refpop.populations.evaluation import Exam
from refpop.populations.training import Trainer
from refpop.runners.config.encoders import Encoders
from refpop.runners.ranks.crew import Crew
from refpop.runners.ranks.encoders import train_encoders
from refpop.runners.ranks.launch import Alone
from refpop.runners.ranks.pairs import SharedExam, SharedRounds
from refpop.runners.ranks.roles import can_travel
from refpop.runners.report.terminal import Terminal


class Together(Alone):
    def __init__(self, crew: Crew, encoders: Encoders, terminal: Terminal) -> None:
        self._crew, self._terminal, self._watched = crew, terminal, bool(encoders.config.callbacks)
        crew.begin(encoders.hardware)
        terminal.say(f"Sharing the work among {len(crew.helpers) + 1} ranks")

    def train_encoders(self, encoders: Encoders) -> None:
        train_encoders(self._crew, encoders, self._terminal)

    def share(self, trainer: Trainer, exam: Exam) -> Exam:
        trainer.rounds = rounds = SharedRounds(trainer.rounds, self._crew, self._watched)
        if staying := [agent.name for agent in trainer.agents if not can_travel(agent)]:
            self._terminal.say(
                f"Rank 0 plays all games of {', '.join(staying)}, whose state cannot be shared"
            )
        most = min(len(trainer.schedule.senders), len(trainer.schedule.receivers))
        if most <= len(self._crew.helpers):
            self._terminal.say(f"Only {most} of the ranks can play at once, as a step has no more pairs")
        if trainer.training.cuda_graphs and rounds.hardware.device.type == "cuda":
            self._terminal.say("Ranks play without CUDA graphs")
        return SharedExam(exam, rounds, self._crew)
