"""Parts as a user would write them, and a small world to try them in."""

import runpy

import numpy as np
import torch
from helpers import ROOT
from torch.nn.functional import cross_entropy

from refpop.agents.layers import Affine
from refpop.populations import (
    Agent,
    Channel,
    Discrimination,
    Game,
    Items,
    Outcome,
    Schedule,
    Trainer,
    Training,
)

CLASSES, CHANNEL = 8, Channel(12, 2, variable_length=False)
LABELS = np.arange(400) % CLASSES
BITS = LABELS[:, None] >> np.arange(3) & 1
_rng = np.random.default_rng(0)
FEATURES = _rng.normal(size=(CLASSES, 10))[LABELS] + 0.1 * _rng.normal(size=(400, 10))
ITEMS = Items.split(len(LABELS), LABELS, BITS)


def example(file, name):
    return runpy.run_path(str(ROOT / "examples" / f"{file}.py"))[name]


def agent(name, features=FEATURES, **parts):
    return Agent.build(name, features, CHANNEL, **parts)


def by_class():
    """No two candidates share a class, so a language of classes wins every game. Chance is 0.25."""
    return Discrimination(ITEMS, distractors=3, sampling="other_classes")


def trained(agents, game=None, steps=60, **training):
    trainer = Trainer(agents, game or by_class(), Schedule(steps, 48), Training(0.006, **training))
    trainer.fit()
    return trainer


def worst(trainer):
    return min(trainer.evaluate(games=500).values())


class Naming(Game):
    """Written on the last dimensions, so that many pairs can play it at once. It has no `chance`."""

    stackable = True

    def __init__(self, items, weight=1):
        super().__init__(items)
        self.classes, self.weight = int(items.labels.max()) + 1, weight

    def receiver_head(self, reading, features):
        return Affine(reading, self.classes)

    def play(self, targets, sender, receiver):
        message, labels = sender.speak(sender.see(targets)), self.items.labels[targets]
        logits = receiver.head(receiver.read(message))
        cost = -self.weight * logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]
        sure = {"confidence": logits.softmax(-1).amax(-1)}
        return Outcome(cost, logits.argmax(-1) == labels, message, logits, targets, readings=sure)


class Guessing(Naming):
    """No gradient passes through its cost."""

    stackable = True

    def answer(self, receiver, logits):
        return receiver.choose(logits)

    def play(self, targets, sender, receiver):
        message = sender.describe(targets)
        logits = receiver.head(receiver.read(message))
        won = self.answer(receiver, logits) == self.items.labels[targets]
        return Outcome(1 - won.float(), won, message, logits, targets)


class Unteachable(Guessing):
    def answer(self, receiver, logits):
        return logits.argmax(-1)


class Unstackable(Naming):
    stackable = True

    def play(self, targets, sender, receiver):
        message = sender.describe(targets)
        logits = receiver.head(receiver.read(message))
        cost = cross_entropy(logits, self.items.labels[targets], reduction="none")
        return Outcome(cost, torch.ones_like(cost), message, logits, targets)


class Margin(Discrimination):
    def __init__(self, items, margin=1.0, **options):
        super().__init__(items, **options)
        self.margin = margin

    def play(self, deal, sender, receiver):
        played = super().play(deal, sender, receiver)
        lead = played.output.gather(-1, deal.target[:, None]) - played.output
        cost = (self.margin - lead).relu().mean(-1)
        return Outcome(cost, played.reward, played.message, played.output, played.target, played.chosen)
