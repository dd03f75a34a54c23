"""What a newcomer is, for `refpop newcomer` and for studies."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from refpop.common.cache import hash_of
from refpop.common.errors import InputError
from refpop.common.options import Share
from refpop.runners.config.data_schema import FEATURES
from refpop.runners.config.own_parts import short_name
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config, Role, VisionKeys
from refpop.runners.config.sections import Name, Section
from refpop.runners.report.text import slug


class NewcomerKeys(Section):
    name: Name | None = None
    """By default, its encoder and its role, like `convnet_receiver`."""
    role: Role = "receiver"
    """`sender` or `receiver`."""
    agent: dict[str, Any] = {}  # noqa: RUF012
    """The keys of an entry of `agents`, such as `encoder`."""
    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 300
    """Batches that it learns from."""
    threshold: Share | None = None
    """The validation accuracy to count steps to. By default 80% of the way from chance to the run's."""

    def place_in(self, run: Path) -> Path:
        return run / "newcomers" / f"{slug(self.label)}-{hash_of(self.model_dump())[:8]}"

    @property
    def label(self) -> str:
        encoder = self.agent.get("encoder")
        kind = encoder.get("type") if isinstance(encoder, dict) else encoder
        return self.name or f"{short_name(str(getattr(kind, '__name__', kind) or 'convnet'))}_{self.role}"


def check_on_features(keys: NewcomerKeys, its: Config) -> None:
    """Precomputed features leave nothing for an encoder to do. `its` is the newcomer's config."""
    if "vision" in keys.agent or ("encoder" in keys.agent and its.agents[0].encoder.type != "precomputed"):
        raise InputError(
            f"newcomer: the encoder or vision of '{keys.label}' can have no effect, because {FEATURES}; "
            "leave it out"
        )


def newcomer_config(config: Config, keys: NewcomerKeys) -> Config:
    """The run's config, with the newcomer as its first agent and a placeholder as its partner."""
    if taken := keys.agent.keys() & {"name", "count", "roles", "joins", "leaves", "imitates"}:
        raise InputError(
            f"newcomer: it is one agent with one role, so it cannot set {', '.join(sorted(taken))}"
        )
    if keys.agent.get("start_from"):
        raise InputError("newcomer: it starts untrained; to add a trained agent, use start_from in a new run")
    if str(keys.agent.get("listener_model")).lower() == "told":
        raise InputError("newcomer: it cannot be told who listens; use listener_model: true")
    # An agent's seed comes from its name, and a newcomer must not be a resident's twin.
    name = "newcomer"
    while name in config.numbers:
        name += "+"
    other = "sender" if keys.role == "receiver" else "receiver"
    agents = [{**keys.agent, "name": name, "roles": keys.role}, {"name": "partner", "roles": other}]
    agents[1]["vision"] = keys.agent.get("vision")  # so that no other backbone is fetched for it
    tree = config.model_dump(exclude={"pairing", "generations", "metrics", "callbacks"})
    # Where every resident has replaced the top-level backbone, it would be a stranger to the whole run.
    seeing = [config.vision_of(resident) for resident in config.agents]
    usual, asked = config.vision_with(VisionKeys()), validate(VisionKeys, keys.agent.get("vision") or {})
    if not asked.backbone and all(vision["backbone"] != usual["backbone"] for vision in seeing):
        tree["vision"] |= {key: seeing[0].get(key) for key in ("backbone", "weights", "image_size")}
    elif asked.backbone not in (None, usual["backbone"]) and usual["weights"] not in ("pretrained", "none"):
        tree["vision"]["weights"] = None  # that file is another backbone's
    return validate(
        Config,
        tree
        | {
            "agents": agents,
            "train": tree["train"] | {"steps": keys.steps, "epochs": None, "patience": None},
        },
    )
