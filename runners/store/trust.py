"""A run's config can name any function. It is imported only if the user has chosen it, or says so now."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from refpop.common.cache import CHECKSUMS, MARK, cache_root, hash_file
from refpop.common.errors import InputError
from refpop.runners.config.own_imports import places_of
from refpop.runners.config.own_parts import (
    is_installed,
    is_remembered,
    lies_with,
    module_of,
    parts_in,
    remember,
)
from refpop.runners.config.reading import load_config
from refpop.runners.config.schema import AgentKeys, Config, Setting
from refpop.runners.store.folder import RunFolder, read_json


def check_trust(config: Setting, folder: RunFolder, trust: bool) -> None:
    """Imports nothing."""
    # A saved backbone is built by name, and timm reads one like `hf-hub:...` as a place to fetch from.
    for vision in (config.vision, *(agent.vision for agent in _agents(config))):
        if ":" in (vision.backbone or ""):
            raise InputError(
                f"vision.backbone: '{vision.backbone}' is not a timm model's name; restore the config"
            )
    if trust:
        remember(config)
    unknown = dict.fromkeys(
        part["type"]
        for part in parts_in(config)
        if not is_remembered(part, folder.path) and not _own_in_format_1(part["type"], folder)
    )
    if unknown:
        raise InputError(
            f"'{folder.path}' would run {', '.join(unknown)}, which you have not trained with in this form; "
            "such code is never run unasked. Read the run's config.yaml and that code, then add --trust"
        )


def check_trust_of_file(kind: type[Setting], source: Path, trust: bool, is_a_run: bool = False) -> None:
    """A config that lies in a run folder is that run's, whichever way it is named."""
    folder = RunFolder(source.expanduser().parent)
    if is_a_run or (source.name == folder.config.name and folder.manifest.exists()):
        check_trust(load_config(kind, folder.config), folder, trust)


def trust_sources(config: Setting) -> None:
    """For a user who trusts the runs that `start_from` names."""
    for start in filter(None, (agent.start_from for agent in _agents(config))):
        if (folder := RunFolder(Path(start.run).expanduser())).manifest.exists():
            check_trust(load_config(Config, folder.config), folder, trust=True)


def _agents(config: Setting) -> Sequence[AgentKeys]:
    return config.agents if isinstance(config, Config) else ()


def _own_in_format_1(path: str, folder: RunFolder) -> bool:
    """Those runs left no record of their parts. Any folder can claim that format, so it proves nothing."""
    module, places = sys.modules.get(module_of(path)), places_of(module_of(path))
    if read_json(folder.manifest)["format"] != 1 or any(
        is_installed(place) or lies_with(place, folder.path) for place in places
    ):
        return False
    if module is None:
        return bool(places) and all(place.parent == Path.cwd() for place in places) and _cached_here(folder)
    # Defined by the user's script or module itself, and not merely imported into it.
    names = path.partition(":")[2].partition("#")[0].split(".")
    part: object = module
    for name in names:
        part = getattr(part, "__dict__", {}).get(name)
    users = module.__name__ == "__main__" or (bool(places) and not module.__name__.startswith("refpop."))
    return users and getattr(part, "__module__", None) == module.__name__


def _cached_here(folder: RunFolder) -> bool:
    """Whether this user's cache still has what refpop 0.1 fitted for the run."""
    for record in cache_root().glob(f"scalings/*/{CHECKSUMS}"):
        with suppress(OSError, ValueError):
            digests = json.loads(record.read_bytes()).values()
            if not record.with_name(MARK).exists() and hash_file(folder.weights("scaling-0")) in digests:
                return True
    return False
