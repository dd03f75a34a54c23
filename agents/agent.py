"""An agent: what it sees, and the roles that it can play."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from refpop.agents.learners import Direct, Gumbel, Learner
from refpop.agents.listener_model import ListenerModel
from refpop.agents.perception import Percept, Perception, Standardised, as_floats
from refpop.agents.receivers import Receiver, RecurrentReceiver
from refpop.agents.senders import Choose, RecurrentSender, Sender, Utterance, greedy, unit_vector
from refpop.common.errors import InputError
from refpop.common.hardware import initialising
from refpop.common.seeds import derive_seed
from refpop.envs.channel import Channel

LossTerm = Callable[[Any], Tensor]  # from an `Outcome` to a cost for each game
MOST_ROWS_PER_PASS, MOST_LOGITS_PER_PASS = 512, 2**23


def rows_per_pass(channel: Channel) -> int:
    """How many messages to work on at once, so that memory does not grow with the vocabulary."""
    return max(1, min(MOST_ROWS_PER_PASS, MOST_LOGITS_PER_PASS // (channel.vocab_size * channel.max_length)))


class Speaker(nn.Module):
    """A sender, the learner that trains it, and its model of the listener if it has one."""

    def __init__(self, sender: Sender, learner: Learner, listener_model: ListenerModel | None = None) -> None:
        super().__init__()
        self.sender, self.learner, self.listener_model = sender, learner, listener_model

    def forward(self, seen: Percept, choose: Choose, embedding: Tensor | None = None) -> Utterance:
        """To the partners in `embedding` [..., B, E], or to a stranger."""
        features, concepts = seen
        if model := self.listener_model:
            embedding = model.stranger(features.shape[:-1]) if embedding is None else embedding
            features, concepts = model(seen, embedding)
        utterance: Utterance = self.sender(features, choose, *[concepts] * self.sender.reads_concepts)
        return utterance


@dataclass(eq=False)
class Agent:
    name: str
    perception: Perception
    channel: Channel
    speaker: Speaker | None = None
    receiver: Receiver | None = None
    learning_rate: float | None = None  # in place of the trainer's
    update_probability: float = 1.0
    sender_losses: Sequence[LossTerm] = ()
    receiver_losses: Sequence[LossTerm] = ()
    on_rewards: Callable[[str, Tensor], None] | None = None  # told its role and rewards [B] in training
    number: int = -1  # in its population, for a sender that is told who listens; -1 is a stranger
    encoder_kind: str = "precomputed"

    @classmethod
    def build(
        cls,
        name: str,
        perception: Perception | Tensor | ArrayLike,
        channel: Channel,
        *,
        sender: Callable[..., Sender] | None = RecurrentSender,
        receiver: Callable[..., Receiver] | None = RecurrentReceiver,
        learner: Learner | Callable[[], Learner] = Gumbel,
        listener_model: Callable[[int, Channel], ListenerModel] | None = None,
        seed: int = 0,
        born: int = 0,
        **fields: Any,
    ) -> Self:
        """An untrained agent, whose start follows from `seed`, its name and the step at which it is `born`.

        Rows of features are standardised; a `Table` of them is seen as it is. Parts are classes, or
        `functools.partial`s of them with options. Without a role, pass None.
        """
        if isinstance(sender, nn.Module) or isinstance(receiver, nn.Module):
            raise InputError("sender and receiver: pass a class, or a functools.partial of one with options")
        sees = perception if isinstance(perception, Perception) else Standardised(perception)
        identity = (name, born) if born else (name,)
        agent = cls(name, sees, channel, **fields)
        if sender:
            with initialising(derive_seed(seed, "sender", *identity)):
                reads = getattr(getattr(sender, "func", sender), "reads_concepts", False)
                if reads and not sees.concept_width:
                    raise InputError(
                        f"agents: the sender of '{name}' needs concepts, and its encoder has none; "
                        "use protopnet or concept_whitening"
                    )
                speaks = sender(sees.width, channel, **({"concepts": sees.concept_width} if reads else {}))
                learns = copy.deepcopy(learner) if isinstance(learner, Learner) else learner()
                learns = Direct() if channel.continuous else learns
                model = listener_model(sees.width + sees.concept_width, channel) if listener_model else None
                agent.speaker = Speaker(speaks, learns, model)
        if receiver:
            with initialising(derive_seed(seed, "receiver", *identity)):
                agent.receiver = receiver(sees.width, channel)
        return agent

    @property
    def listener_model(self) -> ListenerModel | None:
        return self.speaker.listener_model if self.speaker else None

    @property
    def device(self) -> torch.device:
        return [*self.perception.buffers(), *self.perception.parameters(), torch.empty(0)][0].device

    def modules(self) -> dict[str, nn.Module]:
        """All that can learn, by the names that a checkpoint has for them."""
        modules = {"speaker": self.speaker, "receiver": self.receiver, "perception": self.perception}
        return {name: module for name, module in modules.items() if module is not None}

    def to(self, device: torch.device) -> Self:
        for module in self.modules().values():
            module.to(device)
        return self

    @torch.no_grad()
    def say(self, seen: Percept | Tensor | ArrayLike, embedding: Tensor | None = None) -> Tensor:
        """The greedy message [B, L] for each row, to the partners in `embedding` or to a stranger.

        `seen` is what `see` gave, or new rows like those that the agent was built on.
        """
        if self.speaker is None:
            raise InputError(f"agent '{self.name}' has no sender")
        if not isinstance(seen, Percept):
            seen = self.perception.eval().look(as_floats(seen).to(self.device))
        channel, size, said = self.channel, rows_per_pass(self.channel), []
        for start in range(0, len(seen.features), size):
            part = slice(start, start + size)
            symbols = self.speaker.eval()(
                seen.map(lambda values, part=part: values[part]),  # type: ignore[misc]
                unit_vector if channel.continuous else greedy,
                None if embedding is None else embedding[part],
            ).symbols
            said.append(symbols if channel.continuous else channel.transmit(symbols.argmax(-1)))
        return torch.cat(said)

    @torch.no_grad()
    def see(self, items: Tensor | ArrayLike) -> Percept:
        """Its plain view of the items with these indices [...], with no noise."""
        items = torch.as_tensor(items, device=self.device)
        if items.is_floating_point() or items.dtype == torch.bool:
            raise InputError("items: give their indices, as whole numbers; `say` takes rows of features")
        parts = [self.perception.eval()(part) for part in items.flatten().split(8 * MOST_ROWS_PER_PASS)]
        return Percept.merged(torch.cat, parts).map(lambda values: values.unflatten(0, items.shape))

    def describe(self, items: Tensor | ArrayLike) -> Tensor:
        """The greedy message [N, L] for each of the items with these indices, all zeros after its end."""
        return self.say(self.see(items))
