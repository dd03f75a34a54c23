"""The weights that an agent brings from another run."""

from pathlib import Path

from safetensors.torch import load_file, save

from refpop.agents.agent import Agent
from refpop.agents.encoders.weights import reading
from refpop.populations.players import HEAD
from refpop.runners.config.schema import AgentKeys, Config
from refpop.runners.config.sources import Source

LEARNER, HEADS = ("speaker.learner.",), (f"speaker.{HEAD}.", f"receiver.{HEAD}.")


def starting_weights(source: Source, config: Config, keys: AgentKeys) -> bytes:
    """That agent's part of its run's checkpoint. Another learner, or another game's head, starts afresh."""
    afresh = LEARNER * (keys.learner.type != source.keys.learner.type)
    afresh += HEADS * (config.game.type != source.config.game.type)
    prefix, path = f"agents.{source.number}.", source.folder.checkpoint("best")
    with reading(path):
        own = {name.removeprefix(prefix): t for name, t in load_file(path).items() if name.startswith(prefix)}
    return save({name: weight for name, weight in own.items() if not name.startswith(afresh)})


def load_start(agent: Agent, path: Path) -> Agent:
    """Give an untrained agent what `starting_weights` saved. A role that it did not have stays untrained."""
    with reading(path):
        saved = load_file(path)
        for role, module in agent.modules().items():
            if not any(name.startswith(f"{role}.") for name in saved):
                continue
            weights = module.state_dict()
            for name, fresh in weights.items():
                key = f"{role}.{name}"
                if not key.startswith(LEARNER + HEADS) or (key in saved and saved[key].shape == fresh.shape):
                    weights[name] = saved[key]
            module.load_state_dict(weights)
    return agent
