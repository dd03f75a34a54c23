"""A study's runs, and whatever can be known to be wrong with them before any starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from refpop.common.cache import hash_file, hash_of
from refpop.common.cores import memory_limit
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.common.versions import code_key
from refpop.datasets.attributes import with_attributes
from refpop.datasets.imageset import ImageSet
from refpop.datasets.records import identity
from refpop.runners.config.checks import check_run
from refpop.runners.config.effects import idle_changes, idle_keys, idle_notices
from refpop.runners.config.limits import Needs
from refpop.runners.config.listeners_assembly import AttributeParts
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.looking import make_images, reopen_images
from refpop.runners.config.newcomer_schema import check_on_features, newcomer_config
from refpop.runners.config.origin import leaves
from refpop.runners.config.own_parts import code_digest, parts_in
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config, Setting
from refpop.runners.listeners import check_listeners
from refpop.runners.report.terminal import Terminal
from refpop.runners.report.text import slug
from refpop.runners.starting import apart_from_sources
from refpop.runners.store.folder import RunFolder, read_json
from refpop.runners.study.jobs import Job
from refpop.runners.study.passing import in_a_notebook, packed
from refpop.runners.study.schema import Condition, Study
from refpop.runners.train import stand_in


def plan(
    study: Study,
    conditions: Sequence[Condition],
    out: Path,
    terminal: Terminal,
    begun: Mapping[tuple[str, int], Path] | None = None,
) -> tuple[list[Job], list[str]]:
    """The jobs, and the paths and fingerprints of their data.

    A run's folder is named by all that it depends on, so a change runs it again and erases nothing.
    Runs that were `begun` keep their folders, by condition and seed.
    """
    jobs, data, told = {}, set(), set()
    for seed in study.seeds:
        loaded: dict[object, ImageSet] = {}
        configs = [condition.config(seed) for condition in conditions]
        for condition, config in zip(conditions, configs, strict=True):
            if config.data not in loaded:
                loaded[config.data] = _images(config, terminal.track)
            images = loaded[config.data]
            if config.data not in told:
                told.add(config.data)
                terminal.name_left_out(images)
            data |= {identity(images), config.data.path or "the drawn scenes"}
            settings = config.model_dump(mode="json", exclude={"device": True, "data": {"path"}})
            joining = _newcomers(study, config, images)
            parts = packed(config)
            code = (
                _code_and_weights(config),
                [hash_of(each.hex()) for each in parts.values() if in_a_notebook()],
            )
            key = hash_of(settings, identity(images), code, study.pictures)
            name = f"{slug(condition.name)}-{hash_of(condition.name)[:4]}"
            folder = RunFolder(out / "runs" / name / f"seed-{seed}-{key[:8]}", out / "weights")
            if path := (begun or {}).get((condition.name, seed)):
                folder = replace(folder, path=path)
                reopen_images(config, read_json(folder.manifest), folder=path)  # refuses other data
            dumped = config.model_dump(mode="json")
            jobs[condition.name, seed] = Job(
                condition.name,
                seed,
                dumped,
                folder,
                study.newcomers,
                _games(config, images),
                parts | packed(joining),
                study.pictures,
            )
        if seed == study.seeds[0]:
            _check_effects(conditions, configs, [loaded[config.data] for config in configs], terminal)
    return [jobs[condition.name, seed] for condition in conditions for seed in study.seeds], sorted(data)


def _images(config: Setting, track: Track) -> ImageSet:
    images = make_images(config, track)
    return with_attributes(images, config.data.path) if isinstance(config, ListenersConfig) else images


def _newcomers(study: Study, config: Setting, images: ImageSet) -> list[Config]:
    """Their configs."""
    if not isinstance(config, Config):
        return []
    configs = [newcomer_config(config, keys) for keys in study.newcomers]
    for keys, its in zip(study.newcomers, configs, strict=True):
        if images.arrays:
            check_on_features(keys, its)
    return configs


def _code_and_weights(config: Config | ListenersConfig) -> object:
    if isinstance(config, Config):
        visions = [agent.vision for agent in config.agents]
    else:
        visions = [config.vision, config.perception.listener_vision or config.vision]
    named = {config.vision_with(vision)["weights"] for vision in visions}
    files = sorted(
        hash_file(Path(name)) for name in named if Path(name).is_absolute() and Path(name).is_file()
    )
    return code_key(), [code_digest(part["type"]) for part in parts_in(config)], files


def _games(config: Config | ListenersConfig, images: ImageSet) -> str:
    if isinstance(config, Config):  # images that an agent from another run has seen leave the test
        images = apart_from_sources(config, images)[0]
    test = images.splits["test"]
    shown = [images.pictures[image].digest for image in test]
    if isinstance(config, ListenersConfig):
        rounds = max(config.evaluation.practice_games), config.evaluation.games
        return hash_of(shown, images.attribute_names, config.listeners.model_dump(), rounds)
    classes = None
    if config.test_sampling != "uniform":
        found_by = config.data.clusters, [config.vision_with(agent.vision) for agent in config.agents]
        classes = images.labels[test].tolist() if images.labelled else found_by
    return hash_of(
        config.game.type,
        config.game.options if ":" in config.game.type else None,
        shown,
        classes,
        config.test_distractors,
        config.test_sampling,
    )


def _check_effects(
    conditions: Sequence[Condition],
    configs: Sequence[Setting],
    images: Sequence[ImageSet],
    terminal: Terminal,
) -> None:
    """A key that a condition sets must matter in it. One that the command sets must matter in some."""
    faults, notices, in_vain = [], [], []
    seen: dict[object, tuple[Condition, Setting]] = {}
    matters: set[str] = set()
    for condition, config, its_images in zip(conditions, configs, images, strict=True):
        try:
            steps = stand_in(config, its_images)[1].steps if isinstance(config, Config) else 0
            idle = idle_keys(config, its_images, steps)
        except InputError:  # the rehearsal reports it, and lets the other conditions go on
            continue
        faults.append(idle_changes(config, idle))
        notices.append(idle_notices(config, idle))
        in_vain += [
            (condition, config, key, faults[-1][key]) for key in condition.varied if key in faults[-1]
        ]
        matters |= {key for key in condition.varied if config.origin.changes[key] and key not in faults[-1]}
        reading = {"path", "max_classes", "split"}
        same = config.model_dump_json(exclude={"data": reading}), identity(its_images)
        other, its = seen.setdefault(same, (condition, config))
        for key in (key for key in reading if getattr(config.data, key) != getattr(its.data, key)):
            raise InputError(
                f"data.{key}: this can have no effect, because the conditions '{other.name}' and "
                f"'{condition.name}' get the very same images and splits; leave one out"
            )
    for condition, config, key, fault in in_vain:
        # A control may spell out the default of a key that matters in other conditions.
        if not (key in matters and _has_defaults(config, key)):
            raise InputError(f"condition '{condition.name}': {fault}")
    varied = {key for condition in conditions for key in condition.varied}
    for key, fault in faults[0].items() if faults else ():
        if key not in varied and all(key in others for others in faults):
            raise InputError(fault)
    for line in notices[0] if notices else ():
        if all(line in others for others in notices):
            terminal.say(line)


def _has_defaults(config: Setting, key: str) -> bool:
    usual: Setting = ListenersConfig()
    if isinstance(config, Config):
        usual = validate(Config, {"agents": [{"name": str(n)} for n in range(len(config.agents) + 1)]})
    values, defaults = (dict(leaves(each.model_dump())) for each in (config, usual))
    return all(values.get(path) == defaults.get(path) for path in config.origin.changes[key])


def _needs(config: Config | ListenersConfig, folder: RunFolder) -> Needs:
    if isinstance(config, Config):
        return check_run(*stand_in(config, make_images(config)), folder.path)
    hardware = Hardware.choose(config.device, config.precision)
    return check_listeners(AttributeParts.of(config, hardware, silent), folder)


def rehearse(
    jobs: Sequence[Job], conditions: Sequence[Condition], terminal: Terminal, strict: bool = False
) -> int:
    """Say at once which conditions will fail, and stop if all will. Returns how many runs fit in memory."""
    first = {job.condition: job for job in reversed(jobs)}
    memory, faults = 1.0, []
    for condition in terminal.track(
        [each for each in conditions if each.name in first], len(first), "Checking"
    ):
        job = first[condition.name]
        config = condition.config(job.seed)
        try:
            memory = max(memory, _needs(config, job.folder).memory)
        except InputError as error:
            faults.append(f"condition '{condition.name}': {error}")
    if faults and (strict or len(faults) == len(conditions)):
        raise InputError(faults[0])
    for fault in faults:
        terminal.say(f"This will fail, while the others go on: {fault}")
    return max(1, int(memory_limit() / (2 * memory)))
