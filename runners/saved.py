"""Open a run folder from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refpop.agents.agent import Agent, Player
from refpop.agents.encoders.weights import hash_saved
from refpop.common.errors import InputError, suggest
from refpop.common.hardware import CPU, Hardware
from refpop.common.progress import Track, silent
from refpop.datasets.arrays import ARRAY_SUFFIXES
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import ImageSet, Indices
from refpop.datasets.views import Views
from refpop.envs.actions import checked
from refpop.envs.partners import AnyPartner, Partner, as_partner
from refpop.envs.referential.game import ReferentialGame
from refpop.populations.guests import Guest
from refpop.populations.schedule import Schedule
from refpop.runners.config.arena import Arena
from refpop.runners.config.looking import reopen_images
from refpop.runners.config.reading import load_config, read_tree
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import Config
from refpop.runners.store.checkpoints import load_checkpoint, weights_of
from refpop.runners.store.folder import RunFolder, read_json
from refpop.runners.store.outputs import Outputs
from refpop.runners.store.trust import check_trust


class Run:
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
        self.names = list(self.config.places)
        self.hardware = Hardware.choose(self.config.device, self.config.precision)
        self._agents: dict[str, Agent] = {}
        self._seers: dict[str, Agent] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Vector envs pickle their partners. Networks are rebuilt from the folder."""
        return {key: value for key, value in vars(self).items() if key not in ("arena", "_imageless")}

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
    def arena(self) -> Arena:
        return Arena.of(self.config, self.images, self.hardware, self.track, self.folder)

    @cached_property
    def schedule(self) -> Schedule:
        """Who played whom."""
        return make_schedule(self.config, self.results["steps"])

    def arena_on(self, images: ImageSet) -> Arena:
        """Its encoders, looking at any images."""
        return Arena(self.config, Views(images, 1), self.hardware, self.track, self.folder)

    def trained(self, arena: Arena, places: Sequence[int] | None = None) -> list[Agent]:
        """Its agents with their trained weights, seeing the images of one of its arenas."""
        agents = arena.agents(places)
        load_checkpoint(self.folder.checkpoint("best"), weights_of(agents))
        return agents

    @cached_property
    def survivors(self) -> list[int]:
        """The places of the agents that were still there at the end."""
        schedule = self.schedule if self.folder.results.exists() else self.arena.schedule
        return [p for p in range(len(self.names)) if schedule.generations.present(p, schedule.steps - 1)]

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
        """The digests of all its images but those of the test."""
        digests, test = self.manifest["digests"], self.manifest["test"]
        return set(digests) - {digests[image] for image in test}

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
            place = self._place(name)
            self._agents[name] = self._on_cpu(
                self.arena, place, torch.from_numpy(self._table(name, self.images))
            )
        return self._agents[name]

    def describe(self, name: str, file: str | Path) -> list[int]:
        """What an agent says about an image file, without the end symbol."""
        agent, features = self._look(name, "sender", [file])
        (message,) = agent.describe(features)
        said: list[int] = (
            message if agent.channel.continuous else message[: agent.channel.lengths(message)]
        ).tolist()
        return said

    def pick(self, name: str, message: Sequence[int], files: Sequence[str | Path]) -> int:
        """The position among image files of the one that an agent takes a message to mean."""
        agent, features = self._look(name, "receiver", files)
        channel, said = agent.channel, list(message)
        if channel.continuous:
            heard = torch.tensor(said).float()
        else:
            said += [0] * (channel.max_length - len(said)) * channel.variable_length
            heard = torch.from_numpy(checked(said, (channel.max_length,), channel.vocab_size, "a message"))
        return int((agent.see(features) @ agent.read(heard[None])[0]).argmax())

    def features(self, name: str) -> "RunFeatures":
        """An agent's encoder, as an env's `observations`."""
        self._place(name)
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
        players: dict[tuple[str, str], Player] = {}
        for role, guests in (("sender", senders or {}), ("receiver", receivers or {})):
            for name in guests.keys() & set(self.names):
                raise InputError(f"the run already has an agent named '{name}'; give the guest another name")
            players |= {
                (role, name): self._agent(name, role)
                for name, keys in self.config.population
                if role in keys.roles and self.config.places[name] in self.survivors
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
        settings: dict[str, Any] = {**self.settings, "split": "test", "noise": 0}  # the exam adds the noise
        game = ReferentialGame(**settings)
        game.seat(partner, role)
        return Guest(partner, game)

    def _place(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"the run has no agent '{name}'; {suggest(name, self.names)}")
        return self.names.index(name)

    @cached_property
    def _imageless(self) -> Arena:
        if (self.config.data.path or "").lower().endswith(ARRAY_SUFFIXES):
            raise InputError("this run learned from precomputed features, so its agents cannot see images")
        return self.arena_on(ImageSet.unsorted([]))

    def _check_role(self, name: str, role: str) -> None:
        if role not in self.config.population[self._place(name)][1].roles:
            raise InputError(f"agent '{name}' has no {role}; choose an agent with that role")

    def _agent(self, name: str, role: str) -> Agent:
        self._check_role(name, role)
        return self.agent(name)

    def _on_cpu(self, arena: Arena, place: int, table: Tensor) -> Agent:
        agent = arena.agent(place, table)
        load_checkpoint(self.folder.checkpoint("best"), weights_of([agent]))
        return agent

    def _look(self, name: str, role: str, files: Sequence[str | Path]) -> tuple[Agent, Tensor]:
        self._check_role(name, role)
        if isinstance(files, str | Path) or not files:
            raise InputError("give a list of one or more image files")
        place, pictures = self._place(name), [Photograph.at(Path(file).expanduser()) for file in files]
        features = self._imageless.perceptions[place].look(pictures)
        if name not in self._seers:
            self._seers[name] = self._on_cpu(self._imageless, place, features)
        return self._seers[name], features

    def _table(self, name: str, images: ImageSet) -> NDArray[np.float32]:
        arena = self.arena if images is vars(self).get("images") else self.arena_on(images)
        return arena.perceptions[self._place(name)].table()[: len(images)].numpy()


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
    return agent.describe(torch.from_numpy(features)).numpy()


def _listen(agent: Agent, observations: Mapping[str, Any]) -> Indices:
    candidates = torch.from_numpy(observations["candidates"])
    keys = agent.see(candidates.flatten(0, 1)).unflatten(0, candidates.shape[:2])
    choices: Indices = (
        (keys * agent.read(torch.from_numpy(observations["message"]))[:, None]).sum(-1).argmax(-1).numpy()
    )
    return choices
