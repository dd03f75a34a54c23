"""Changing any key changes the result, or is refused, unless it only affects output.

The keys are read off the schema, so a new one fails here until it has an entry in `VALUES`.
"""

import hashlib
import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from helpers import write_features, write_folder
from PIL import Image
from pydantic import BaseModel
from safetensors.torch import save_file

from refpop.agents.embedding_speaker import EmbeddingSpeaker
from refpop.agents.encoders.trunks import Vision
from refpop.common.errors import InputError
from refpop.populations.evaluation import all_pairs
from refpop.populations.games.attribute import cluster_embeddings, reward_curve
from refpop.populations.games.attribute_training import optimiser_for, train_speaker
from refpop.runners.api import train
from refpop.runners.config.assembly import make_agents, make_exam, make_game, make_trainer
from refpop.runners.config.listeners_assembly import make_speaker
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.parts import KINDS, keys_of
from refpop.runners.config.reading import validate, with_values
from refpop.runners.config.schema import AgentKeys, Config, VisionKeys
from refpop.runners.listeners import rehearse_listeners
from refpop.runners.report.terminal import Terminal
from refpop.runners.store.folder import RunFolder
from refpop.runners.train import rehearse

ONLY_OUTPUT = {"train.log_every", "metrics", "callbacks", "data.arrays.names"}
# No test can count on a GPU or on DALI. These are tried with a value that is refused.
NEED_HARDWARE = {"device", "data.decoder", "train.cuda_graphs"}

TINY = {"sender": {"hidden": 8}, "receiver": {"hidden": 8}}
COMMON = {"device": "cpu", "precision": "fp32", "vision": {"backbone": "small", "image_size": 16}}
BASES = {
    Config: COMMON
    | {
        "data": {"path": "features.npz"},
        "game": {"vocab_size": 12, "max_length": 2},
        "train": {"steps": 4, "batch_size": 8, "learning_rate": 0.05},
        "evaluation": {"distractors": 2, "validation_games": 20, "test_games": 20},
        "agents": [{"name": "a", **TINY}, {"name": "b", **TINY}],
    },
    ListenersConfig: COMMON
    | {
        "data": {"path": "photos", "views": 1},
        "perception": {"epochs": 0.2},
        "listeners": {"clusters": 3, "per_cluster": 4, "hard_share": 0.5},
        "speaker": {"hidden": 4, "updates": 1},
        "evaluation": {"practice_games": [20], "episodes": 20, "cluster_episodes": 20},
        "policies": ["epsilon_greedy"],
    },
}
PHOTOS = {"data.path": "photos", "data.views": 1}
CONCEPTS = PHOTOS | {"agents.a.encoder": "concept_whitening"}
CROWD = {"agents.b.count": 5}
REBORN = {"generations.every": 2}
MODELLED = {"agents.a.listener_model": True, "evaluation.practice_games": 1}
FOLDERS = {"data.path": "folders", "data.folders": {"train": "one", "val": "two", "test": "three"}}
TABLE = {"data.path": "table", "data.labels": {"file": "a.csv", "image": "x", "label": "y", "split": "none"}}
ARRAYS = {"data.path": "arrays.npz", "data.arrays": {"features": "features", "labels": "labels"}}

# Another value for each key, or for every key that ends so; and what else it needs in order to matter.
VALUES = {
    "seed": (1,),
    "device": ("cuda:99",),
    "train.cuda_graphs": (True,),
    "precision": ("bf16",),
    "recipe": ("paper_agents",),
    "data.path": ("arrays.npz", {"data.arrays": ARRAYS["data.arrays"]}),
    "data.folders.train": ("four", FOLDERS),
    "data.folders.val": ("four", FOLDERS),
    "data.folders.test": ("four", FOLDERS),
    "data.class_folders": (True, {"data.path": "splits"}),
    "data.labels.file": ("b.csv", TABLE),
    "data.labels.image": ("x2", TABLE),
    "data.labels.label": ("y2", TABLE),
    "data.labels.split": ("part", TABLE),
    "data.arrays.features": ("other", ARRAYS),
    "data.arrays.images": ("second", {"data.path": "raw.npz", "data.arrays.images": "first"}),
    "data.arrays.labels": ("kinds", ARRAYS),
    "data.arrays.split": ("part", ARRAYS),
    "data.arrays.attributes": ("traits", ARRAYS),
    "data.copies": (False, {"data.path": "copies"}),
    "data.max_classes": (3,),
    "data.split": ("class",),
    "data.views": (2, PHOTOS),
    "data.clusters": (5, {"data.path": "unlabelled.npy"}),
    "data.decoder": ("dali", {"data.path": "raw.npz", "data.arrays.images": "first"}),
    "vision.backbone": ("test_resnet", PHOTOS | {"vision.weights": "none"}),
    "vision.weights": ("weights.safetensors", PHOTOS),
    "vision.image_size": (24, PHOTOS),
    "vision.train": ("whole", PHOTOS),
    "vision.sight": ("blurred", PHOTOS),
    "listener_vision.backbone": ("test_resnet", {"vision.weights": "none"}),
    "listener_vision.weights": ("weights.safetensors",),
    "listener_vision.image_size": (24,),
    "listener_vision.train": ("whole",),
    "listener_vision.sight": ("blurred",),
    "game.vocab_size": (13,),
    "game.max_length": (3,),
    "game.variable_length": (False,),
    "game.length_cost": (0.5,),
    "game.noise": (0.5,),
    "game.continuous": (True,),
    "game.distractors": (9,),  # more than the batch holds
    "game.sampling": ("other_classes", {"game.distractors": 2, "evaluation.sampling": "uniform"}),
    "train.steps": (5,),
    "train.epochs": (0.2,),
    "train.batch_size": (9,),
    "train.learning_rate_decay": (False,),
    "train.max_gradient_norm": (0.01,),
    "train.weight_decay": (0,),
    "train.feature_noise": (0,),
    "train.different_views": (True, PHOTOS | {"data.views": 2}),
    "train.validate_every": (2,),
    "train.patience": (1, {"train.validate_every": 1, "train.learning_rate": 1e-9}),
    "evaluation.distractors": (3,),
    "evaluation.sampling": ("other_classes",),
    "evaluation.validation_games": (21,),
    "evaluation.test_games": (21,),
    "evaluation.practice_games": (2, MODELLED),
    "evaluation.practice_images": ("scored", MODELLED),
    "pairing": ("random", CROWD),
    "pairing.held_out": ([["a", "b-1"]], {"agents.b.count": 3}),
    "pairing.pairs": ([["b-1", "a"]], CROWD),
    "pairing.edges": ([["a", "b-2"]], CROWD),
    "pairing.neighbours": (2, CROWD),
    "pairing.rewiring": (1, CROWD),
    "pairing.groups": (3, CROWD),
    "pairing.bridges": (0, CROWD | {"train.steps": 14}),
    "generations.every": (3,),
    "generations.at_once": (2, REBORN),
    "generations.among": ("b", REBORN),
    "generations.imitate": (True, REBORN | {"generations.imitation_steps": 1}),
    "generations.imitation_steps": (
        2,
        REBORN | {"generations.imitate": True, "generations.imitation_steps": 1},
    ),
    "a.start_from": ({"run": "earlier", "agent": "b"},),
    "a.name": ("c",),
    "a.count": (2,),
    "a.roles": ("sender",),
    "a.encoder": ("protopnet", PHOTOS),
    "a.components": (4,),
    "a.standardise": (False,),
    "a.sender": ({"type": "gru", "hidden": 8},),
    "a.receiver": ({"type": "gru", "hidden": 8},),
    "a.learner": ("reinforce",),
    "a.sender_losses": (f"{__name__}:lengths",),
    "a.receiver_losses": (f"{__name__}:doubts",),
    "a.player": (f"{__name__}:first", PHOTOS | {"agents.a.roles": "receiver"}),
    "a.listener_model": ("told",),
    "a.update_probability": (0,),
    "a.joins": (1,),
    "a.leaves": (2, {"agents.b.count": 2}),
    "a.imitates": ("b", {"agents.a.joins": 2, "generations.imitation_steps": 1}),
    "encoder.concepts": (8,),
    "concept_whitening.concepts": (2,),
    "encoder.start": ("random",),
    "encoder.array": ("other", {"data.path": "arrays.npz", "data.arrays.features": ["features", "other"]}),
    "learning_rate": (0.02,),
    "epochs": (2,),
    "published": (True,),
    "hidden": (12,),
    "embedding": (5,),
    "layers": (2,),
    "heads": (2,),
    "learner.temperature": (3,),
    "learner.final_temperature": (0.1,),
    "learner.entropy_bonus": (5,),
    "listeners.by": ("type",),
    "listeners.clusters": (4,),
    "listeners.per_cluster": (5,),
    "listeners.hard_share": (0.2,),
    "speaker.epsilon": (0.9,),
    "speaker.updates": (2,),
    "evaluation.games": (2,),
    "evaluation.episodes": (21,),
    "evaluation.cluster_episodes": (21,),
    "policies": ("reactive",),
}
# What a built-in part needs in order to play.
NEEDS = {
    **dict.fromkeys(("convnet", "protopnet", "concept_whitening"), PHOTOS),
    **dict.fromkeys(("lsa", "one_symbol"), CONCEPTS),
    "edges": {"pairing.edges": [["a", "b-1"]]},
    "round_robin": {"train.steps": 5},
    "random": {"train.steps": 6},
}


def lengths(outcome):
    return outcome.message.lengths


def doubts(outcome):
    return outcome.output.square().mean(-1)


def first(observation):
    return 0


def walk(model, prefix=""):
    """Each dotted key, with the built-in part that it is an option of."""
    for name, field in model.model_fields.items():
        key, kind = prefix + name, field.annotation
        if name == "agents":
            yield from walk(AgentKeys, "agents.a.")
        elif name in KINDS and KINDS[name].built_in:
            if len(KINDS[name].built_in) > 1:
                yield key, None
            for part in KINDS[name].built_in:
                yield from (
                    (f"{key}.{each}", part) for each in keys_of(name, part).model_fields if each != "type"
                )
        elif kind == VisionKeys | None:
            yield from walk(VisionKeys, f"{key}.")
        elif isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from walk(kind, f"{key}.")
        elif key not in ONLY_OUTPUT:
            yield key, None


def case(key, part):
    """The other value of a key, and the keys that it needs."""
    words = key.split(".")
    endings = [f"{part}.{words[-1]}", *(".".join(words[start:]) for start in range(len(words)))]
    endings = [ending for ending in endings if ending in VALUES]
    assert endings, f"give {key} an entry in VALUES"
    value, *needs = VALUES[endings[0]]
    chosen = {key.rpartition(".")[0] + ".type": part} if part else {}
    if part == "one_symbol":
        chosen = {"agents.a.sender": part}
    return value, chosen | NEEDS.get(part, {}) | dict(*needs)


@pytest.fixture(scope="module", autouse=True)
def tiny_data(tmp_path_factory):
    """Every kind of data, in the working directory. Encoders train briefly, so they get their own cache."""
    root, rng = tmp_path_factory.mktemp("walk"), np.random.default_rng(0)
    files = sorted(write_folder(root / "photos", 4, 10).glob("*/*.png"))
    for number, file in enumerate(files):
        places = {"folders": ("one", "two", "three", "four"), "splits": ("train", "test")}
        copies = [
            root / name / among[number % len(among)] / file.parent.name for name, among in places.items()
        ]
        for folder in (*copies, root / "table"):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"{number}.png")
    for name, classes in (("a.csv", 2), ("b.csv", 4)):
        rows = [
            f"{n}.png,{39 - n}.png,c{n % classes},c{n % 3},{'test' if n < 9 else 'train'}" for n in range(40)
        ]
        (root / "table" / name).write_text("\n".join(["x,x2,y,y2,part", *rows]))
    shutil.copytree(root / "photos", root / "copies")
    picture = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
    for size in (256, 160):
        picture.resize((256, 256)).resize((size, size)).save(
            root / "copies" / files[0].parent.name / f"{size}.png"
        )
    rows = [[name, *rng.random(6)] for name in sorted({file.parent.name for file in files})]
    rows.insert(0, ["class", *(f"{kind}: {value}" for kind in "ab" for value in "xyz")])
    (root / "photos" / "attributes.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    write_features(root / "features.npz", 120)
    write_features(
        root / "arrays.npz",
        144,
        other=rng.random((144, 5)),
        kinds=np.arange(144) % 3,
        part=np.where(np.arange(144) < 100, "train", "test"),
        traits=rng.integers(2, size=(144, 3)),
    )
    np.save(root / "unlabelled.npy", rng.random((120, 16)))
    raw = rng.integers(256, size=(2, 40, 16, 16, 3), dtype=np.uint8)
    np.savez(root / "raw.npz", first=raw[0], second=raw[1], labels=np.arange(40) % 2)
    save_file(Vision("small", "none").build().whole().state_dict(), root / "weights.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setenv("REFPOP_CACHE", str(root / "cache"))
        patch.setattr("refpop.agents.encoders.lessons.MIN_BATCHES_PER_EPOCH", 2)
        patch.setattr("refpop.agents.encoders.trunks.PRETRAINING_EPOCHS", 0.1)
        train(BASES[Config], out="earlier", quiet=True)
        yield root


def population(config, folder):
    """What a run's results are made of: features, games, validations, weights and the test's scores."""
    encoders, schedule = rehearse(config, folder, Terminal(quiet=True))
    game, keys = make_game(encoders), config.train
    trainer = make_trainer(config, make_agents(encoders, game), game, schedule, encoders.hardware)
    validation = make_exam(config, game, "val")
    for event in trainer.run(validation, keys.log_every, keys.validate_every, keys.patience):
        yield list(event.validation.values())
    yield from (game.items.labels, game.items.attributes, *(deal.candidates for deal in validation.deals))
    for agent in trainer.agents:
        yield from (value for module in agent.modules().values() for value in module.state_dict().values())
    for _, (outcome,) in make_exam(config, game, "test").play(trainer.agents, all_pairs(trainer.agents)):
        yield outcome.output


def listeners(config, folder):
    setup, keys = rehearse_listeners(config, folder, Terminal(quiet=True)), config.evaluation
    training, test = setup.game("train"), setup.game("test")
    yield from map(setup.scores, setup.perceptions)
    for policy in config.policies:
        if isinstance(speaker := make_speaker(config, policy, training), EmbeddingSpeaker):
            list(
                train_speaker(speaker, optimiser_for(speaker), training, setup.training(policy), config.seed)
            )
            yield from speaker.network.state_dict().values()
        yield from reward_curve(speaker, test, keys.practice_games, keys.games, keys.episodes, 0).values()
        if found := cluster_embeddings(speaker, test, 1, keys.cluster_episodes, 0):
            yield found.embeddings


@cache
def _digest(kind, written, changes):
    tree = dict(with_values(BASES[kind], json.loads(written)))
    config, digest = validate(kind, with_values(tree, json.loads(changes))), hashlib.sha256()
    for values in (population if kind is Config else listeners)(config, RunFolder.fresh("walk")):
        digest.update(b"" if values is None else torch.as_tensor(values).double().numpy().tobytes())
    return digest.hexdigest()


def result(kind, written, changes=None):
    """A digest of the run whose file has the `written` keys, and whose command sets `changes`."""
    return _digest(kind, json.dumps(written), json.dumps(changes or {}))


def changes_or_is_refused(kind, written, changes):
    before = result(kind, written)
    try:
        return result(kind, written, changes) != before
    except InputError:
        return True


def test_a_result_repeats_and_ignores_what_only_affects_output():
    assert result(Config, {}) == result(Config, {}, {"train.log_every": 1})
    assert result(Config, PHOTOS) == result(Config, PHOTOS, {"train.log_every": 1})
    assert result(ListenersConfig, {}) == result(ListenersConfig, {}, {"seed": 0})


@pytest.mark.parametrize(("key", "part"), list(walk(Config)))
def test_every_key_changes_a_run(key, part):
    value, written = case(key, part)
    if key in NEED_HARDWARE:
        assert changes_or_is_refused(Config, written, {key: value})
    else:
        assert result(Config, written, {key: value}) != result(Config, written)


def slow_if(slow, value):
    return pytest.param(value, marks=[pytest.mark.slow] * slow)


# Both games read their data and their backbones through the same functions.
@pytest.mark.parametrize(
    "key", [slow_if(key.startswith("data.") or "vision." in key, key) for key, _ in walk(ListenersConfig)]
)
def test_every_key_of_listeners_changes_their_run(key):
    value, needs = case(key, None)
    written = {name: each for name, each in needs.items() if name.startswith("vision")}
    if "listener_vision" in key:
        written["perception.listener_vision"] = {}
    if key.startswith(("data.folders", "data.labels", "data.arrays", "data.class_folders", "data.copies")):
        written["data.path"] = None  # they are read as for a population, and the scenes refuse them
        with pytest.raises(InputError):
            result(ListenersConfig, written, {key: value})
    elif key in {*NEED_HARDWARE, "data.path", "data.clusters"}:
        assert changes_or_is_refused(ListenersConfig, written, {key: value})
    else:
        assert result(ListenersConfig, written, {key: value}) != result(ListenersConfig, written)


SITUATIONS = {
    "features": {},
    "a crowd": CROWD,
    "no classes": {"data.path": "unlabelled.npy"},
    "continuous": {"game.continuous": True},
    "only sends": {"agents.a.roles": "sender"},
    "only receives": {"agents.a.roles": "receiver"},
    "frozen": {"agents.a.update_probability": 0},
    "all frozen": {"agents.*.update_probability": 0},
    "left out": CROWD | {"pairing": {"type": "edges", "edges": [["b-1", "b-2"]]}},
    "a reborn receiver": {
        "generations": {"every": 3, "among": "a"},
        "train.steps": 6,
        "agents.a.roles": "receiver",
    },
    "one symbol": CONCEPTS | {"agents.a.sender": "one_symbol", "agents.a.roles": "sender"},
}
# These change only the curves of agents that do not learn, or say what is already so of a folder.
UNSEEN = {
    "all frozen": ("precision", "train.steps", "train.epochs"),
    "one symbol": ("data.class_folders", "data.copies"),
}


@pytest.mark.parametrize("situation", [slow_if(name != "features", name) for name in SITUATIONS])
def test_without_what_it_needs_a_key_still_changes_the_run_or_is_refused(situation):
    written, silent = SITUATIONS[situation], []
    usual = validate(Config, dict(with_values(BASES[Config], written)))
    for key, value in {key: case(key, part)[0] for key, part in walk(Config)}.items():
        try:
            if validate(Config, with_values(BASES[Config], written | {key: value})) == usual:
                continue
        except InputError:
            continue
        if not changes_or_is_refused(Config, written, {key: value}):
            silent.append(key)
    assert not [key for key in silent if not key.startswith(UNSEEN.get(situation, ()))]
