import csv
import json
import shutil

import numpy as np
import pytest
from helpers import quick_keys, results_of, run_command, write_features

from refpop.common.errors import InputError
from refpop.runners.api import Run, evaluate, train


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
    mixed_run, tmp_path, role, encoder
):
    before = (best := mixed_run / "checkpoints/best.safetensors").read_bytes()
    arguments = (
        f"--role={role}",
        f"--encoder={encoder}",
        "--steps=40",
        "--threshold=0.65",
        f"--out={tmp_path}",
    )
    assert run_command(mixed_run, *arguments, "--set=encoder.epochs=0.5", command="newcomer") == 0
    found = json.loads((tmp_path / "newcomer.json").read_text())
    assert found["encoder"] == encoder
    for course in (found["with_population"], found["from_scratch"]):
        assert course["curve"]["0"] < 0.35 < 0.65 < course["test_accuracy"]
        reached = [int(step) for step, value in course["curve"].items() if value >= 0.65]
        assert course["steps_to_threshold"] == min(reached)
    assert found["with_population"]["curve"] != found["from_scratch"]["curve"]
    assert best.read_bytes() == before
    assert (tmp_path / "newcomer.pdf").exists()


def test_export_writes_a_line_for_each_message_and_a_row_for_each_line(three):
    assert run_command(three.folder.path, command="export") == 0
    lines = [
        json.loads(line) for line in (three.folder.path / "export/corpus.jsonl").read_text().splitlines()
    ]
    rows = list(csv.DictReader((three.folder.path / "export/corpus.csv").read_text().splitlines()))
    assert len(lines) == len(rows) == 3 * 360
    agent, image = three.agent("=a-2"), 7
    assert lines[360 + image] == [symbol for symbol in agent.describe(agent.table)[image].tolist() if symbol]
    row, name = rows[360 + image], three.images.pictures[image].name
    assert (row["line"], row["sender"], row["image"], int(row["class"])) == (
        "368",
        "'=a-2",
        name,
        int(name[4:]) % 12,
    )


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
