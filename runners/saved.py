"""Open a run folder from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from refpop.agents.agent import Agent
from refpop.agents.encoders.scaling import Scaling
from refpop.agents.encoders.weights import hash_saved
from refpop.agents.perception import Percept, Table
from refpop.common.errors import InputError, suggest
from refpop.common.hardware import CPU, Hardware
from refpop.common.progress import Track, silent
from refpop.datasets.arrays import ARRAY_SUFFIXES
from refpop.datasets.imageset import ImageSet, Indices
from refpop.datasets.views import Views
from refpop.envs.message import Message
from refpop.envs.partners import AnyPartner, Partner, as_partner
from refpop.populations.evaluation import all_pairs
from refpop.populations.games.base import Game
from refpop.populations.games.discrimination import Discrimination
from refpop.populations.players import Greedy, rate_features
from refpop.populations.schedule import Schedule
from refpop.runners.config.assembly import make_agent, make_agents, make_channel, make_exam, make_game
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.looking import reopen_images
from refpop.runners.config.parts import OwnPart
from refpop.runners.config.players import guest
from refpop.runners.config.reading import load_config, read_tree
from refpop.runners.config.scheduling import make_schedule, steps_of
from refpop.runners.config.schema import Config
from refpop.runners.frames import RunFrames
from refpop.runners.inputs import Item, as_picture, as_rows, is_row, items_in, messages_in
from refpop.runners.store.checkpoints import load_checkpoint, weights_of
from refpop.runners.store.folder import RunFolder, read_json
from refpop.runners.store.outputs import Outputs
from refpop.runners.store.trust import check_trust


class Run(RunFrames):
    """A run at the checkpoint that validation chose. It needs no cache, and its images only for games."""

    def __init__(
        self,
        path: str | Path,
        data: str | Path | None = None,
        device: str = "auto",
        track: Track = silent,
        *,
        trust: bool = False,
        on_read: Callable[[ImageSet], None] | None = None,
    ) -> None:
        """`data` says where the images are, if they have moved. Encoders run on `device`.

        `trust` lets a run from elsewhere import the parts that it names. `on_read` is shown its data.
        """
        self.on_read = on_read or _unheeded
        self.folder, self.track = RunFolder(Path(path).expanduser().absolute()), track
        self.manifest = read_json(self.folder.manifest)
        if self.folder.config.exists() and "policies" in read_tree(self.folder.config):
            raise InputError(f"'{self.folder.path}' is a run of refpop listeners; give one of refpop train")
        values = {"data.path": data and str(data), "device": device}
        self.config = load_config(Config, self.folder.config, values=values)
        check_trust(self.config, self.folder, trust)
        self.names = list(self.config.numbers)
        self.hardware = Hardware.choose(self.config.device, self.config.precision)
        self._agents: dict[str, Agent] = {}
        self._seers: dict[str, Agent] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Vector envs pickle their partners. Networks are rebuilt from the folder."""
        return {
            key: value for key, value in vars(self).items() if key not in ("encoders", "game", "_imageless")
        }

    @cached_property
    def results(self) -> dict[str, Any]:
        """What `results.json` holds."""
        if not self.folder.results.exists():
            raise InputError(f"'{self.folder.path}' has not finished; continue it with refpop train --resume")
        return read_json(self.folder.results)

    @cached_property
    def images(self) -> ImageSet:
        """The run's own images, with its splits."""
        images = reopen_images(self.config, self.manifest, self.track, self.folder.path)
        self.on_read(images)
        return images

    @cached_property
    def encoders(self) -> Encoders:
        return Encoders.of(self.config, self.images, self.hardware, self.track, self.folder)

    @cached_property
    def game(self) -> Game:
        return make_game(self.encoders)

    @cached_property
    def schedule(self) -> Schedule:
        """Who played whom."""
        if not self.folder.results.exists():
            return make_schedule(self.config, steps_of(self.config, len(self.encoders.views.training_rows)))
        return make_schedule(self.config, self.results.get("planned_steps", self.results["steps"]))

    def encoders_on(self, images: ImageSet) -> Encoders:
        """Its encoders, looking at any images."""
        if images is vars(self).get("images"):
            return self.encoders
        return Encoders(self.config, Views(images, 1), self.hardware, self.track, self.folder)

    def trained(self, numbers: Sequence[int], images: ImageSet | None = None) -> list[Agent]:
        """Those agents with their trained weights, seeing the run's own images or others."""
        encoders = self.encoders if images is None else self.encoders_on(images)
        return self._with_weights(make_agents(encoders, self._equipping(encoders), numbers))

    def untrained(self, numbers: Sequence[int], images: ImageSet) -> list[Agent]:
        return make_agents(encoders := self.encoders_on(images), self._equipping(encoders), numbers)

    @cached_property
    def survivors(self) -> list[int]:
        """The numbers of the agents that were there at the checkpoint."""
        step = self.results["best_step"] if self.folder.results.exists() else self.schedule.steps
        return [
            number for number in range(len(self.names)) if self.schedule.generations.present(number, step - 1)
        ]

    def outputs(self, out: Path | None, default: Path, names: Sequence[str], options: object) -> Outputs:
        """Where a result about this run goes: in `out`, or else in or beside the folder `default`."""
        origin = (
            self.results["best_step"],
            self.manifest["fingerprint"],
            hash_saved(self.folder.checkpoint("best")),
        )
        if out:
            return Outputs(out.expanduser(), names, (origin, options)).check()
        return Outputs(default, names, (origin, options)).or_next_free(
            rename_file=default == self.folder.path
        )

    @cached_property
    def seen(self) -> set[str]:
        """The digests of all its images but those of the test, and of those in `seen_before`."""
        digests, test = self.manifest["digests"], self.manifest["test"]
        return set(digests) - {digests[image] for image in test} | self.seen_before.keys()

    @property
    def seen_before(self) -> dict[str, str | None]:
        """What the runs that it started from trained or validated on: each digest, with its file if any."""
        return {
            digest: file
            for split in self.manifest.get("seen_before", {}).values()
            for digest, file in split.items()
        }

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make an env play this run's game."""
        if self.config.game.continuous:
            raise InputError("this run's channel is continuous, and the envs carry symbols")
        channel = self.config.game.model_dump(
            include={"vocab_size", "max_length", "variable_length", "noise"}
        )
        games = {"distractors": self.config.test_distractors, "sampling": self.config.test_sampling}
        return {"data": self.images, **channel, **games}

    def agent(self, name: str) -> Agent:
        """An agent with its trained weights, on the CPU."""
        if name not in self._agents:
            self._agents[name] = self.trained([self._number(name)])[0].to(CPU.device)
        return self._agents[name]

    def describe(self, name: str, file: Any) -> list[Any]:
        """What an agent says about an item, without the end symbol. Several items give a list of messages.

        An item is an image file, a PIL image, a uint8 array [height, width, channels] or a row of features.
        """
        items, alone = items_in(file, self._on_features)
        agent, seen = self._look(name, "sender", items)
        messages, channel = agent.say(seen), agent.channel
        said = [(each if channel.continuous else each[: channel.lengths(each)]).tolist() for each in messages]
        return said[0] if alone else said

    def pick(self, name: str, message: Any, files: Any, *, probabilities: bool = False) -> Any:
        """The position among the items of the one that an agent takes a message to mean.

        With `probabilities`, an array with one for each item. Several messages give an answer each.
        """
        items, alone = items_in(files, self._on_features)
        if alone:
            raise InputError("give a list of one or more image files, images or rows of features")
        agent, seen = self._look(name, "receiver", items)
        heard, alone = messages_in(message, agent.channel)
        player = Greedy(replace(agent, perception=Table(seen.features)), "receiver")
        scores = player.score(Message(agent.channel, heard), torch.arange(len(items)))
        answers = scores.double().softmax(-1).numpy() if probabilities else scores.argmax(-1).tolist()
        return answers[0] if alone else answers

    def features(self, name: str) -> "RunFeatures":
        """An agent's encoder, as an env's `observations`."""
        self._number(name)
        return RunFeatures(self, name)

    def sender(self, name: str) -> Partner:
        """An agent's sender, as an env's `partner`."""
        return Partner(
            partial(_speak, self._agent(name, "sender")), self.features(name), self.settings, "sender"
        )

    def receiver(self, name: str) -> Partner:
        """An agent's receiver, as an env's `partner`."""
        return Partner(
            partial(_listen, self._agent(name, "receiver")), self.features(name), self.settings, "receiver"
        )

    def cross_play(
        self,
        senders: Mapping[str, AnyPartner] | None = None,
        receivers: Mapping[str, AnyPartner] | None = None,
    ) -> dict[tuple[str, str], float]:
        """Test accuracy by (sender, receiver) on the run's games, for the agents that stayed and guests."""
        agents, channel = (
            [self.agent(self.names[number]) for number in self.survivors],
            make_channel(self.config),
        )
        views = Views(self.images, 1)
        for role, guests in (("sender", senders or {}), ("receiver", receivers or {})):
            for name in guests.keys() & set(self.names):
                raise InputError(f"the run already has an agent named '{name}'; give the guest another name")
            agents += [guest(name, as_partner(each), role, views, channel) for name, each in guests.items()]
        exam = make_exam(self.config, make_game(replace(self.encoders, hardware=CPU)), "test")
        accuracy = exam.accuracy(agents, all_pairs(agents))
        return {
            (agents[sender].name, agents[receiver].name): value
            for (sender, receiver), value in accuracy.items()
        }

    def _number(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"the run has no agent '{name}'; {suggest(name, self.names)}")
        return self.names.index(name)

    @property
    def _on_features(self) -> bool:
        return bool(
            self.manifest.get("features", (self.config.data.path or "").lower().endswith(ARRAY_SUFFIXES))
        )

    @cached_property
    def _imageless(self) -> Encoders:
        if self._on_features:
            raise InputError("this run learned from precomputed features, so its agents cannot see images")
        return self.encoders_on(ImageSet.unsorted([]))

    def _check_role(self, name: str, role: str) -> None:
        if role not in self.config.population[self._number(name)][1].roles:
            raise InputError(f"agent '{name}' has no {role}; choose an agent with that role")
        game = self.config.game.load()
        if (
            role == "receiver"
            and game.receiver_head is not Game.receiver_head
            and not issubclass(game, Discrimination)
        ):
            raise InputError(
                f"'{name}' answers through its game's head, so it never learned to pick an image"
            )

    def _agent(self, name: str, role: str) -> Agent:
        self._check_role(name, role)
        return self.agent(name)

    def _equipping(self, encoders: Encoders) -> Game:
        """A user's game may size its heads by the run's own items. Ours needs none, so they stay unread."""
        return self.game if isinstance(self.config.game, OwnPart) else make_game(encoders)

    def _with_weights(self, agents: list[Agent]) -> list[Agent]:
        load_checkpoint(self.folder.checkpoint("best"), weights_of(agents))
        return agents

    def _look(self, name: str, role: str, items: Sequence[Item]) -> tuple[Agent, Percept]:
        """The agent, without any heads of its game, and what it is fed of the items."""
        self._check_role(name, role)
        keys = self.config.population[number := self._number(name)][1]
        if keys.player:
            raise InputError(f"agent '{name}' is a player without weights; choose another")
        if len({is_row(item) for item in items}) != 1:
            raise InputError("give a list of one or more image files or images, or else of rows of features")
        scaling = Scaling.load(self.folder.weights(f"scaling-{number}"))
        concepts = scaling.concepts * ("sender" in keys.roles and keys.sender.load().reads_concepts)
        if not is_row(items[0]):
            encoder = self._imageless[number]
            with TemporaryDirectory() as scratch:
                pictures = [as_picture(item, Path(scratch, str(n))) for n, item in enumerate(items)]
                seen = encoder.look(pictures)
        elif concepts and role == "sender":
            raise InputError(f"the sender of '{name}' reads concepts, which a row of z lacks; give images")
        else:
            seen = scaling(as_rows(items, len(scaling.mean)))
        if name not in self._seers:
            blank = Table(torch.empty(0, scaling.width), torch.empty(0, concepts) if concepts else None)
            (self._seers[name],) = self._with_weights([make_agent(self.config, number, blank)])
        return self._seers[name], seen if concepts else Percept(seen.features)

    def _table(self, name: str, images: ImageSet) -> NDArray[np.float32]:
        perception = self.encoders_on(images)[self._number(name)].perception()
        table: NDArray[np.float32] = perception(torch.arange(len(images))).joined().numpy()
        return table


@dataclass(frozen=True)
class RunFeatures:
    """Images to one agent's features."""

    run: Run
    name: str

    def __call__(self, images: ImageSet) -> NDArray[np.float32]:
        return self.run._table(self.name, images)

    @property
    def images(self) -> ImageSet:
        """The run's own, so that an env given these features keeps to the run's split."""
        return self.run.images


def _unheeded(images: ImageSet) -> None:
    pass


def _speak(agent: Agent, features: NDArray[np.float32]) -> Indices:
    return agent.say(torch.from_numpy(features)).numpy()


def _listen(agent: Agent, observations: Mapping[str, Any]) -> Indices:
    heard, shown = (torch.from_numpy(observations[key]) for key in ("message", "candidates"))
    return rate_features(agent, heard, shown).argmax(-1).numpy()
