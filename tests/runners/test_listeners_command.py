import shutil
import signal

import numpy as np
import pytest
from helpers import ROOT, events_of, results_of, run_command
from safetensors.torch import load_file

from refpop.datasets.loading import load_images
from refpop.populations.games.attribute_training import train_speaker

QUICK = """
data: {views: 2}
vision: {backbone: small, image_size: 32}
perception: {epochs: 1, listener_vision: {sight: colour_blind}}
listeners: {by: type, per_cluster: 10}
speaker: {updates: 20, hidden: 8}
evaluation: {practice_games: [1, 12], episodes: 200, cluster_episodes: 100}
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory, photos):
    root = tmp_path_factory.mktemp("listeners")
    data = shutil.copytree(photos, root / "data")
    rows = [
        "class,hue: $red^,hue: green,hue: blue,mood: warm",
        "red,1,0,0,1",
        "yellow,1,1,0,",
        "green,0,1,0,0",
        "cyan,0,1,1,0",
    ]
    (data / "attributes.csv").write_text("\n".join(rows))
    (root / "quick.yaml").write_text(QUICK)
    assert (
        run_command(
            "--config", root / "quick.yaml", "--data", data, "--out", root / "run", command="listeners"
        )
        == 0
    )
    return root / "run"


def test_results_hold_every_policy_and_perception_learns_the_labels(finished):
    results = results_of(finished)
    policies = results["policies"]
    embedded = ["epsilon_greedy", "active", "random_sampling"]
    assert list(policies) == [*embedded, "no_embedding", "reactive", "random", "bayes"]
    assert [name for name, scored in policies.items() if scored["vi"] is not None] == embedded
    for scored in policies.values():
        assert list(scored["reward"]) == ["1", "12"]
        assert scored["interval"]["12"][0] < scored["reward"]["12"] < scored["interval"]["12"][1]
        validation = scored["validation"]
        assert validation["interval"]["12"][0] < validation["reward"]["12"] != scored["reward"]["12"]
    assert (
        policies["bayes"]["validation"]["reward"]["12"]
        > policies["random"]["validation"]["reward"]["12"] + 0.05
    )
    errors = [results["perception"][role]["mean_absolute_error"] for role in ("speaker", "listener")]
    assert errors[0] < min(0.15, errors[1])
    labels = load_images(finished.parent / "data").labels
    assert np.load(finished / "scores-speaker.npy")[labels == 0].mean(0).round().tolist() == [0, 1, 1, 0]


def test_check_takes_a_listeners_config(finished, capsys):
    arguments = finished.parent / "quick.yaml", "--data"
    assert run_command(*arguments, finished.parent / "data", command="check") == 0
    assert run_command(*arguments, finished.parent / "data/red", command="check") == 2
    assert "no attribute labels" in capsys.readouterr().err


def test_tensorboard_holds_curves_pictures_and_labelled_embeddings(finished):
    tags = events_of(finished).Tags()
    assert {"rewards", "chosen_attributes/active"} <= set(tags["images"])
    assert "reward_by_practice_games/bayes" in tags["scalars"]
    manual = (ROOT / "docs/listeners.md").read_text()
    assert all(f"`{tag.partition('/')[0]}/" in manual for tag in tags["scalars"])
    assert set((finished / "00000/active/metadata.tsv").read_text().splitlines()) == {
        "cluster 0",
        "cluster 1",
    }


@pytest.mark.parametrize("more", [[], ["history.jsonl"]], ids=["format 2", "format 1 had no history"])
def test_a_stopped_run_keeps_its_finished_policies_and_ends_the_same(finished, tmp_path, more):
    stopped = shutil.copytree(finished, tmp_path / "stopped")
    for lost in ("results.json", "checkpoints/active.safetensors", *more):
        (stopped / lost).unlink()
    kept = (stopped / "checkpoints/epsilon_greedy.safetensors").stat().st_mtime_ns
    assert run_command("--resume", "--out", stopped, command="listeners") == 0
    assert results_of(stopped) == results_of(finished)
    assert (stopped / "checkpoints/epsilon_greedy.safetensors").stat().st_mtime_ns == kept
    assert [point.step for point in events_of(stopped).Scalars("training_reward/epsilon_greedy")] == [20]


@pytest.mark.parametrize(
    ("extra", "message"), [([], "no attribute labels"), (["--set=policies=bayse"], "mean 'bayes'")]
)
def test_bad_input_gives_one_line(photos, tmp_path, capsys, extra, message):
    arguments = ["--config=configs/listeners.yaml", f"--data={photos}", f"--out={tmp_path / 'run'}", *extra]
    assert run_command(*arguments, command="listeners") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_a_policy_half_way(finished, tmp_path, monkeypatch, number, status):
    def stopping(*arguments):
        if arguments[-1] == 6:
            signal.raise_signal(number)
        return train_speaker(*arguments)

    arguments = ["--config", finished / "config.yaml", "--out", tmp_path, "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr("refpop.populations.games.attribute_training.train_speaker", stopping)
        assert run_command(*arguments, command="listeners") == status
    assert len(load_file(tmp_path / "checkpoints/epsilon_greedy.safetensors")["marks.reward"]) == 7
    assert run_command(*arguments, command="listeners") == 0
    assert results_of(tmp_path) == results_of(finished)
