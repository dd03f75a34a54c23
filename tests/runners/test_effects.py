"""A setting does what it says, or the user is told that it cannot."""

import json
from functools import cache

import pytest
import yaml
from helpers import ROOT, quick_keys, results_of, run_command, write_features

from refpop.common.errors import InputError
from refpop.datasets.loading import load_images
from refpop.runners.api import check, train
from refpop.runners.config.effects import idle_keys, idle_notices
from refpop.runners.config.reading import load_config
from refpop.runners.config.scheduling import steps_of
from refpop.runners.config.schema import Config
from refpop.runners.study.schema import load_study
from refpop.runners.study.tables import tables

ONE_WAY = [{"name": "s", "roles": "sender"}, {"name": "r", "roles": "receiver"}]
images_at = cache(load_images)


def write(folder, keys):
    (folder / "keys.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    return folder / "keys.yaml"


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"agents.s.encoder": "protopnet"}, "precomputed features"),
        ({"vision": {"backbone": "resnet50"}}, "precomputed features"),
        ({"data.clusters": 3}, "classes of their own"),
        ({"agents.r.learner": "reinforce"}, "has no sender"),
        ({"agents.*.learner": "reinforce", "game.continuous": True}, "continuous channel"),
        ({"generations.imitate": True}, "generations.every is not set"),
        ({"generations.every": 60}, "only 60 steps"),
        ({"evaluation.practice_games": 3}, "listener_model"),
        ({"pairing": "random"}, "only meet each other"),
        ({"train.lr": 0.1, "agents.*.learning_rate": 0.2}, "has its own"),
        ({"train.steps": 5, "train.epochs": 2}, "train.epochs is set"),
        ({"Train.LR": 0.1, "TRAIN": {"steps": 9}}, "a later key replaces it"),
        ({"AGENTS.S.Encoder": "ProtoPNet"}, "precomputed features"),
        ({"agents": [entry | {"encoder": "protopnet"} for entry in ONE_WAY]}, "precomputed features"),
        ({"agents.*.components": 17}, "only 16 features"),
        ({"data.max_classes": 13}, "only 12 classes"),
        ({"generations.every": 9, "generations.at_once": 3}, "only 2 can start again"),
        ({"agents.*.count": 2, "pairing": {"type": "ring", "neighbours": 3}}, "only 2 on each side"),
        (
            {"agents.*.count": 2, "pairing": {"type": "small_world", "neighbours": 2, "rewiring": 1}},
            "already",
        ),
        ({"agents.*.count": 2, "pairing": {"type": "fixed", "held_out": [["s-1", "r-2"]]}}, "never joins"),
    ],
)
def test_a_change_that_can_have_no_effect_is_refused(features, changes, why):
    with pytest.raises(InputError, match=f"can have no effect, because .*{why}"):
        check(quick_keys(agents=ONE_WAY), changes, data=features)


def test_columns_are_refused_where_no_table_is_read(photos):
    with pytest.raises(InputError, match="no table of labels was read"):
        check(quick_keys(), {"data.labels.label": "kind"}, data=photos)


def test_a_ceiling_on_classes_may_be_lifted_and_a_rate_given_by_either_name(features):
    check(quick_keys(data={"max_classes": 4}), {"data.max_classes": 13}, data=features)
    check(quick_keys(train={"lr": 0.1}), {"train.learning_rate": 0.2}, data=features)


SHIPPED = sorted(set(ROOT.glob("configs/**/*.yaml")) - {ROOT / "configs/listeners.yaml"})


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_every_key_of_a_shipped_file_has_an_effect(file, photos):
    for data in (None, photos):
        values, images = {"data.path": data and str(data)}, images_at(data)
        if file.parent.name == "studies":
            configs = [condition.config(0) for condition in load_study(file, values=values)[1]]
        else:
            configs = [load_config(Config, file, values=values)]
        lines = [set(idle_notices(each, idle_keys(each, images, steps_of(each, 1400)))) for each in configs]
        assert not set.intersection(*lines)


def test_such_a_key_in_a_file_is_named_and_one_that_matters_to_some_agent_is_not(features, tmp_path, capsys):
    file = write(tmp_path, quick_keys(agents=[ONE_WAY[0] | {"encoder": "protopnet"}, ONE_WAY[1]]))
    assert run_command(file, "--data", features, "--set=agents.*.learner=reinforce", command="check") == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("No effect")]
    assert line.startswith("No effect here: agents.s.encoder, because the data are precomputed")


def test_whichever_of_steps_and_epochs_is_set_last_wins_and_a_file_gives_one(tmp_path):
    file = write(tmp_path, quick_keys(train={"epochs": 3}))
    assert load_config(Config, file, ["train.steps=7"]).train.model_dump(include={"steps", "epochs"}) == {
        "steps": 7,
        "epochs": None,
    }
    with pytest.raises(InputError, match="keep one"):
        load_config(Config, write(tmp_path, quick_keys(train={"epochs": 3, "steps": 7})))


def test_the_test_s_distractors_change_no_weight_and_the_game_s_do(features, tmp_path):
    def last(name, **changes):
        run = train(
            quick_keys(), {"train.steps": 5, **changes}, data=features, out=tmp_path / name, quiet=True
        )
        return run.results["chance"], next(run.agent("a-1").receiver.parameters()).sum().item()

    usual, tested = last("usual"), last("tested", **{"evaluation.distractors": 9})
    trained = last("trained", **{"game.distractors": 9})
    assert (usual[0], tested[0], trained[0]) == (1 / 6, 1 / 10, 1 / 10)
    assert usual[1] == tested[1] != trained[1]


@pytest.mark.parametrize(
    ("base", "grid", "tested"),
    [
        ({}, {"game.distractors": [1, "batch", 31]}, [(31, "uniform")] * 3),
        ({"evaluation": {"distractors": 7}}, {"game.distractors": [1, 31]}, [(7, "uniform")] * 2),
        ({}, {"game.sampling": ["other_classes", "same_class"]}, [(5, "same_class")] * 2),
        ({}, {"evaluation.distractors": [1, 9]}, [(1, "uniform"), (9, "uniform")]),
    ],
)
def test_a_study_tests_on_the_games_named_or_else_the_hardest(tmp_path, base, grid, tested):
    _, conditions = load_study(write(tmp_path, {"base": quick_keys(**base), "grid": grid}))
    configs = [condition.config(0) for condition in conditions]
    assert [(config.test_distractors, config.test_sampling) for config in configs] == tested


@pytest.mark.parametrize(
    ("grid", "more", "message"),
    [
        (
            {"agents.a.encoder": ["convnet", "protopnet"]},
            [],
            "condition 'convnet': agents.a.encoder: this can",
        ),
        ({"data.max_classes": [20, 30]}, [], "the very same images"),
        ({"game.noise": [0, 0.1]}, ["--set=game.noise=0.2"], "the study varies this"),
        ({"game.noise": [0, 0.1]}, ["--set=data.views=2"], "data.views: this can have no effect"),
    ],
)
def test_a_study_of_nothing_is_refused(features, tmp_path, capsys, grid, more, message):
    file = write(tmp_path, {"base": quick_keys(), "grid": grid})
    assert run_command(file, "--data", features, "--out", tmp_path / "out", *more, command="study") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_other_games_show_their_chance_and_are_not_called_like_for_like():
    figures = {
        name: {0: {"m": m, "chance": c}} for name, m, c in [("a", 0.9, 0.5), ("b", 0.8, 0.5), ("c", 0.4, 0.1)]
    }
    means, paired, other = tables(figures, ["m"], 1, "a", {"a": 1, "b": 1, "c": 2})
    assert means.rows[2] == ["c", "0.400", "0.100"]
    assert ("paired by seed" in paired.caption, paired.rows) == (True, [["b", "-0.100", "+0.000"]])
    assert ("not like for like" in other.caption, other.rows) == (True, [["c", "-0.500", "-0.400"]])


def test_steps_to_a_threshold_are_not_averaged_over_the_lucky_seeds():
    figures = {"a": {0: {"x_steps": 5, "x_reached": 1}, 1: {"x_reached": 0}}}
    assert tables(figures, ["x_steps"], 2, None)[0].rows == [["a", "n/a (1 of 2 never)"]]


def test_a_study_keeps_its_earlier_tables_and_reruns_for_other_code(features, tmp_path, monkeypatch, capsys):
    file, out = write(tmp_path, {"base": quick_keys(train={"steps": 2}), "seeds": 1}), tmp_path / "out"

    def study(data):
        return run_command(file, "--data", data, "--out", out, "--workers=1", command="study")

    assert study(features) == study(features) == 0
    (out / "results.md").write_text("my notes")
    assert study(write_features(tmp_path / "other.npz", rows=480)) == 2
    assert "on other data" in capsys.readouterr().err
    assert not (out / "earlier").exists()
    monkeypatch.setattr("refpop.runners.study.planning.code_key", lambda: "edited")
    assert study(features) == 0
    assert (out / "earlier/1/results.md").read_text() == "my notes"
    first, second = out.glob("runs/*/*")
    assert json.loads((first / "run.json").read_text())["versions"] == results_of(second)["versions"]
