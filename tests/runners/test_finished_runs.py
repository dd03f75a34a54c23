import csv
import itertools
import json
import shutil

import numpy as np
import pytest
from helpers import quick_keys, results_of, run_command, weights_of, write_features
from PIL import Image

from refpop.common.errors import InputError
from refpop.runners.api import Run, evaluate, train
from refpop.runners.config.newcomer_schema import NewcomerKeys, newcomer_config
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config
from refpop.runners.newcomer import newcomer
from refpop.runners.store import checkpoints


@pytest.fixture(scope="module")
def three(features, tmp_path_factory):
    keys = quick_keys(agents=[{"name": "=a", "count": 3}], pairing={"held_out": [["=a-1", "=a-2"]]})
    return train(keys, {"train.steps": 120}, data=features, out=tmp_path_factory.mktemp("three"), quiet=True)


def test_evaluate_repeats_the_test_and_its_controls_behave(mixed_run, tmp_path):
    assert run_command(mixed_run, "--out", tmp_path, command="evaluate") == 0
    found, test = json.loads((tmp_path / "evaluation.json").read_text()), results_of(mixed_run)["test"]
    assert (found["pairs"], found["by_encoder"]) == (test["pairs"], test["by_encoder"])
    controls, similarity = found["controls"], np.array(found["cka"])
    for name in ("shuffled_messages", "blank_messages", "untrained_agents"):
        assert controls[name] == pytest.approx(1 / 6, abs=0.04)
    assert 0.3 < controls["same_class_distractors"] < found["accuracy"]
    assert controls["noise_images"] < 0.4
    # Of five distractors, a binomial number share the target's one class in ten.
    assert controls["class_naming"] == pytest.approx((1 - 0.9**6) / 0.6, abs=0.02)
    np.testing.assert_allclose(similarity.diagonal(), 1)
    assert similarity[0, 1] > similarity[0, 2]
    assert len((tmp_path / "cross_play.csv").read_text().splitlines()) == 13


def test_evaluate_marks_strangers_and_takes_other_games(three):
    usual, harder = evaluate(three), evaluate(three, distractors=30)
    strangers = [pair for pair in usual["pairs"] if not pair["trained_together"]]
    assert [(pair["sender"], pair["receiver"]) for pair in strangers] == [("=a-1", "=a-2")]
    assert usual["never_met_accuracy"] == strangers[0]["accuracy"]
    assert harder["chance"] == 1 / 31 < harder["accuracy"] < usual["accuracy"] - 0.2
    assert harder["controls"]["same_class_distractors"] is None


def test_other_data_and_other_runs_never_bring_back_an_image_that_was_trained_on(three, features, tmp_path):
    more = evaluate(three, data=write_features(tmp_path / "more.npz", rows=480))
    tested = len(three.images.splits["test"])
    assert (more["images"], more["left_out_as_seen"]) == (120 + tested, 360 - tested)
    assert more["accuracy"] > 0.6
    assert evaluate(Run(three.folder.path), data=shutil.copy(features, tmp_path)) == evaluate(three)
    other = train(quick_keys(seed=1), data=features, out=tmp_path / "other", quiet=True)
    across = evaluate(three, against=other)
    assert len(across["pairs"]) == 2 * 3 * 2
    assert across["never_met_accuracy"] == across["accuracy"] < 0.35
    assert 0 < across["images"] == tested - across["left_out_as_seen"] < tested


@pytest.mark.parametrize(
    ("role", "encoder"),
    [("sender", "convnet"), pytest.param("receiver", "protopnet", marks=pytest.mark.slow)],
)
def test_a_newcomer_with_any_encoder_learns_the_frozen_populations_language(
    mixed_run, tmp_path, role, encoder, monkeypatch
):
    residents, trained = [], Run.trained

    def watched(*arguments):
        agents = trained(*arguments)
        residents.extend((agent, weights_of(checkpoints.weights_of([agent]))) for agent in agents)
        return agents

    monkeypatch.setattr(Run, "trained", watched)
    arguments = (
        f"--role={role}",
        f"--encoder={encoder}",
        "--steps=40",
        "--threshold=0.65",
        f"--out={tmp_path}",
    )
    assert run_command(mixed_run, *arguments, "--set=encoder.epochs=0.5", command="newcomer") == 0
    found = json.loads((tmp_path / "newcomer.json").read_text())
    assert (found["encoder"], found["backbone"]) == (encoder, "small")
    for course in (found["with_population"], found["from_scratch"]):
        assert course["curve"]["0"] < 0.35 < 0.65 < course["test_accuracy"]
        reached = [int(step) for step, value in course["curve"].items() if value >= 0.65]
        assert course["steps_to_threshold"] == min(reached)
    assert len(residents) == 4
    assert all(weights_of(checkpoints.weights_of([agent])).equal(before) for agent, before in residents)
    assert (tmp_path / "newcomer.pdf").exists()


def test_a_population_helps_its_newcomer_only_if_it_has_a_language(three, tmp_path, monkeypatch):
    def accuracy(out):
        return newcomer(three, NewcomerKeys(steps=15), tmp_path / out)["with_population"]["test_accuracy"]

    taught = accuracy("taught")
    monkeypatch.setattr(Run, "trained", lambda run, numbers: run.untrained(numbers, run.images))
    assert taught > accuracy("untaught") + 0.2
    assert taught > 0.9 * three.results["test"]["accuracy"]


def test_resized_copies_of_training_images_are_left_out_or_said_to_be_unchecked(tmp_path, capsys):
    for number in range(40):
        patches = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        picture = Image.fromarray(patches).resize((160, 160), Image.Resampling.BICUBIC)
        for folder, size, kind in (("own", 160, "png"), ("small", 100, "jpg")):
            (tmp_path / folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
            picture.resize((size, size)).save(tmp_path / folder / str(number % 2) / f"{number}.{kind}")
    keys = quick_keys(data={"views": 1}, vision={"backbone": "small", "image_size": 16}, train={"steps": 1})
    run = train(keys, data=tmp_path / "own", out=tmp_path / "run", quiet=True)
    tested, found = len(run.images.splits["test"]), evaluate(run, data=tmp_path / "small")
    assert (found["images"], found["left_out_as_seen"], found["seen_but_not_compared"]) == (
        tested,
        40 - tested,
        0,
    )
    moved = (tmp_path / "own").rename(tmp_path / "moved")
    assert run_command(run.folder.path, "--data", tmp_path / "small", command="evaluate") == 0
    assert f"may not all be unseen: {40 - tested} " in capsys.readouterr().out
    assert evaluate(Run(run.folder.path, moved), data=tmp_path / "small") == found


def test_a_newcomer_refuses_what_would_mean_nothing_and_guessing_reaches_no_threshold(
    three, features, tmp_path
):
    with pytest.raises(InputError, match="can have no effect"):
        newcomer(three, NewcomerKeys(agent={"encoder": "protopnet"}), tmp_path / "out")
    with pytest.raises(InputError, match="guessing reaches"):
        newcomer(three, NewcomerKeys(threshold=0), tmp_path / "out")
    slow = {"train.steps": 1, "train.learning_rate": 1e-9}
    mute = train(quick_keys(), slow, data=features, out=tmp_path / "mute", quiet=True)
    found = newcomer(mute, NewcomerKeys(steps=2), tmp_path / "out")
    assert (
        found["with_population"]["steps_to_threshold"] is found["from_scratch"]["steps_to_threshold"] is None
    )


def test_a_newcomer_stands_on_the_residents_backbone_unless_it_names_one():
    def visions(agent, **keys):
        config = newcomer_config(validate(Config, keys), NewcomerKeys(agent=agent))
        return {tuple(config.vision_with(each.vision).values()) for each in config.agents}

    assert visions({}, agents=[{"count": 2, "vision": {"backbone": "vgg16"}}]) == {("vgg16", "pretrained")}
    tuned = {"agents": [{"count": 2}], "vision": {"backbone": "vgg16", "weights": "tuned.pt"}}
    assert visions({"vision": {"backbone": "resnet18"}}, **tuned) == {("resnet18", "pretrained")}


def test_agents_that_left_are_in_no_evaluation(features, tmp_path):
    keys = quick_keys(agents=[{"name": "gone", "leaves": 10}, {"name": "a", "count": 2}])
    run = train(keys, data=features, out=tmp_path, quiet=True)
    found = evaluate(run)
    assert (found["agents"], np.shape(found["cka"])) == (["a-1", "a-2"], (2, 2))
    assert found["pairs"] == run.results["test"]["pairs"]
    assert set(run.cross_play()) == {("a-1", "a-2"), ("a-2", "a-1")}
    assert evaluate(run, against=run)["agents"] == ["a-1", "a-2", "other: a-1", "other: a-2"]


def test_export_writes_each_senders_language_apart_with_a_row_for_each_line(three):
    assert run_command(three.folder.path, command="export") == 0
    out, image = three.folder.path / "export", 7
    for folder, sender in (("", "=a-1"), ("senders/0-a-1", "=a-1"), ("senders/1-a-2", "=a-2")):
        lines = [json.loads(line) for line in (out / folder / "corpus.jsonl").read_text().splitlines()]
        rows = list(csv.DictReader((out / folder / "corpus.csv").read_text().splitlines()))
        agent = three.agent(sender)
        assert lines == [
            list(itertools.takewhile(bool, said)) for said in agent.describe(range(360)).tolist()
        ]
        assert [row["sender"] for row in rows] == [f"'{sender}"] * 360
        row, name = rows[image], three.images.pictures[image].name
        assert (row["line"], row["image"], int(row["class"])) == ("8", name, int(name[4:]) % 12)


def test_agents_describe_and_pick_new_files_with_no_cache(mixed_run, tmp_path, monkeypatch):
    images = Run(mixed_run).images
    files = [tmp_path / f"{number}.png" for number in range(6)]
    for file, image in zip(files, images.splits["test"][::27], strict=True):
        images.pictures[image].open(48).save(file)
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path / "cache"))
    run = Run(mixed_run)
    assert sum(run.pick("cw", run.describe("conv", file), files) == files.index(file) for file in files) >= 5
    assert not (tmp_path / "cache").exists()
    with pytest.raises(InputError, match=r"cannot read .*lost\.jpg"):
        run.describe("conv", tmp_path / "lost.jpg")
    with pytest.raises(InputError, match="from 0 to 99"):
        run.pick("cw", [100], files)


@pytest.mark.parametrize("command", ["evaluate", "newcomer", "export", "report"])
def test_an_unfinished_run_is_refused_in_one_line(three, tmp_path, command, capsys):
    stopped = shutil.copytree(
        three.folder.path, tmp_path / "stopped", ignore=shutil.ignore_patterns("results.json")
    )
    assert run_command(stopped, command=command) == 2
    assert "has not finished" in capsys.readouterr().err
