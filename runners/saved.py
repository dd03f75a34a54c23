"""Open a run folder from Python."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from refpop.agents.agent import Agent, Player
from refpop.agents.encoders.restoring import SavedTrunk, restored_table
from refpop.agents.encoders.trunks import Vision
from refpop.agents.hardware import CPU, Hardware
from refpop.datasets.errors import InputError, suggest
from refpop.datasets.imageset import ImageSet, Indices
from refpop.datasets.progress import silent
from refpop.datasets.views import Views
from refpop.envs.game import ReferentialGame
from refpop.envs.partners import AnyPartner, Partner, as_partner
from refpop.populations.guests import Guest
from refpop.runners.assembly import ENCODERS, Arena, make_agent, make_images
from refpop.runners.checkpoints import load_checkpoint
from refpop.runners.config import load_config
from refpop.runners.folder import RunFolder, describe_images, read_json
from refpop.runners.schema import Config


class Run:
    """A run at the checkpoint that validation chose. It needs its folder and its images, but no cache."""

    def __init__(self, path: str | Path, data: str | Path | None = None) -> None:
        """`data` says where the images are, if they have moved."""
        self.folder = RunFolder(Path(path).expanduser().absolute())
        self._classes = len(read_json(self.folder.manifest)["training_classes"])
        self.config = load_config(Config, self.folder.config, values={"data.path": data and str(data)})
        self.names = [name for name, _ in self.config.population]
        self._agents: dict[str, Agent] = {}

    @cached_property
    def images(self) -> ImageSet:
        """The run's own images, with its splits."""
        images = make_images(self.config)
        self.folder.check_images(describe_images(images))
        return images

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make an env play this run's game."""
        return {"data": self.images, **self.config.game.model_dump(exclude={"length_cost"})}

    def agent(self, name: str) -> Agent:
        """An agent with its trained weights, on the CPU."""
        if name not in self._agents:
            place, table = self._place(name), torch.from_numpy(self._table(name, self.images))
            agent = make_agent(self.config, name, self.config.population[place][1], table)
            load_checkpoint(self.folder.checkpoint("best"), {place: agent})
            self._agents[name] = agent
        return self._agents[name]

    def features(self, name: str) -> "partial[NDArray[np.float32]]":
        """An agent's encoder, as an env's `observations`."""
        self._place(name)
        return partial(self._table, name)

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
        """Test accuracy by (sender, receiver) on the run's fixed games, for its own agents and any guests."""
        players: dict[tuple[str, str], Player] = {}
        for role, guests in (("sender", senders or {}), ("receiver", receivers or {})):
            for name in guests.keys() & set(self.names):
                raise InputError(f"the run already has an agent named '{name}'; give the guest another name")
            players |= {
                (role, name): self._agent(name, role)
                for name, keys in self.config.population
                if role in keys.roles
            }
            players |= {(role, name): self._guest(as_partner(guest), role) for name, guest in guests.items()}
        seats = list(players)
        pairs = {
            (speaker, listener): (s, r)
            for s, (speaking, speaker) in enumerate(seats)
            for r, (listening, listener) in enumerate(seats)
            if (speaking, listening) == ("sender", "receiver")
            and not (speaker == listener and speaker in self.names)
        }
        exam = Arena(self.config, Views(self.images, 1), CPU).exam("test")
        accuracy = exam.score(list(players.values()), list(pairs.values())).accuracy
        return {names: accuracy[pair] for names, pair in pairs.items()}

    def _guest(self, partner: Partner, role: str) -> Guest:
        game = ReferentialGame(**self.settings, split="test")
        game.seat(partner, role)
        return Guest(partner, game)

    def _place(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"the run has no agent '{name}'; {suggest(name, self.names)}")
        return self.names.index(name)

    def _agent(self, name: str, role: str) -> Agent:
        if role not in self.config.population[self._place(name)][1].roles:
            raise InputError(f"agent '{name}' has no {role}; choose an agent with that role")
        return self.agent(name)

    def _table(self, name: str, images: ImageSet) -> NDArray[np.float32]:
        if name in self._agents and images is self.images:
            return self._agents[name].table.numpy()
        config, folder, place = self.config, self.folder, self._place(name)
        keys = config.population[place][1]
        visions = list(dict.fromkeys(Vision(**config.vision_with(entry.vision)) for entry in config.agents))
        vision = Vision(**config.vision_with(keys.vision))
        backbone = folder.weights(f"backbone-{visions.index(vision)}")
        trunk = SavedTrunk(
            vision,
            Views(images, 1, sight=vision.sight),
            0,
            Hardware.choose("auto", config.precision),
            silent,
            backbone,
        )
        build = partial(ENCODERS[keys.encoder.type], classes=self._classes, **keys.encoder.options)
        return restored_table(
            trunk, build, folder.weights(f"encoder-{place}"), folder.weights(f"scaling-{place}")
        ).numpy()


def _speak(agent: Agent, features: NDArray[np.float32]) -> Indices:
    return agent.describe(torch.from_numpy(features)).numpy()


def _listen(agent: Agent, observations: Mapping[str, Any]) -> Indices:
    candidates = torch.from_numpy(observations["candidates"])
    keys = agent.see(candidates.flatten(0, 1)).unflatten(0, candidates.shape[:2])
    choices: Indices = (
        (keys * agent.read(torch.from_numpy(observations["message"]))[:, None]).sum(-1).argmax(-1).numpy()
    )
    return choices
