"""A run that release 0.1.0 wrote on the `photos` fixture: finished, and stopped at step 40."""

import shutil
from pathlib import Path

import pytest
import yaml
from helpers import events_of, results_of, run_command

from refpop.runners.api import Run, evaluate

SAVED = Path(__file__).parent / "format_1"


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(SAVED / "finished", tmp_path / "run")


@pytest.fixture
def stopped(finished):
    (finished / "results.json").unlink()
    return shutil.copytree(SAVED / "stopped", finished, dirs_exist_ok=True)


def test_it_opens_with_the_same_results_and_meaning(finished, photos):
    run, saved = Run(finished, data=photos), results_of(SAVED / "finished")
    assert run.results == saved
    assert (run.config.game.distractors, run.config.evaluation.distractors) == ("batch", 3)
    again = evaluate(run)
    assert again["chance"] == 1 / 4
    for now, then in zip(again["pairs"], saved["test"]["pairs"], strict=True):
        assert now == then | {"accuracy": pytest.approx(then["accuracy"], abs=0.003)}
    assert run_command(finished, "--data", photos, command="report") == 0
    assert (finished / "config.yaml").read_bytes() == (SAVED / "finished/config.yaml").read_bytes()


@pytest.mark.parametrize("with_its_file", [False, True])
def test_a_stopped_one_resumes(stopped, photos, tmp_path, with_its_file):
    keys = yaml.safe_load((stopped / "config.yaml").read_text())
    del keys["train"]["rank_among"]
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(keys))
    config = ["--agents", tmp_path / "mine.yaml"] * with_its_file
    assert run_command(*config, "--resume", "--out", stopped, "--data", photos) == 0
    points = events_of(stopped).Scalars("all/validation_accuracy")
    assert [point.step for point in points] == [40, 80, 120]
    assert results_of(stopped)["test"]["accuracy"] > 0.69
    assert Run(stopped).config.game.distractors == "batch"
