import json
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from helpers import quick_keys

from refpop.envs.attribute.game import AttributeSetup
from refpop.runners.api import Callback, InputError, ListenersRun, StudyResults, listeners, study, train
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config
from refpop.runners.study.columns import columns_of
from refpop.runners.study.figures import metric_names
from refpop.runners.study.jobs import do
from refpop.runners.study.schema import load_study

LISTENERS = {
    "data": {"max_classes": 4, "views": 1},
    "vision": {"image_size": 32},
    "perception": {"epochs": 1},
    "listeners": {"clusters": 3, "per_cluster": 10},
    "speaker": {"updates": 20, "hidden": 8},
    "evaluation": {"practice_games": [1, 6], "episodes": 100, "cluster_episodes": 50},
    "policies": ["epsilon_greedy", "bayes"],
}
STUDY = {
    "base": quick_keys(train={"steps": 10, "batch_size": 16, "validate_every": 5}),
    "seeds": 2,
    "conditions": {"clear": {}, "noisy": {"game": {"noise": "0.25"}}},
    "grid": {"game.vocab_size": np.array([5])},
    "metrics": ["test_accuracy", "dissim"],
}
UNGUARDED = """
from refpop.runners.api import Callback, study
print("begun")
LAST = 10
class Stops(Callback):
    def on_step(self, step, points):
        if step == LAST:
            self.stop()
results = study({{"base": {base}, "seeds": 1}}, {{"callbacks": [Stops]}}, data={data!r}, quiet=True)
print(results.curves().step.max())
"""


@pytest.fixture(scope="module", autouse=True)
def in_this_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("refpop.runners.study.running.on_processes", lambda jobs, _: ((j, do(j)) for j in jobs))
        yield


@pytest.fixture(scope="module")
def finished(features, tmp_path_factory):
    return study(STUDY, data=features, out=tmp_path_factory.mktemp("study"), quiet=True)


def test_a_studys_frames_have_a_typed_column_for_each_key(finished):
    results = StudyResults(finished.path)
    pairs, runs = results.pairs(), results.runs()
    assert list(pairs)[:6] == ["condition", "game.noise", "game.vocab_size", "seed", "sender", "receiver"]
    assert (pairs["game.noise"].tolist(), pairs["game.vocab_size"].dtype) == ([0] * 4 + [0.25] * 4, np.int64)
    assert pairs.groupby(["condition", "seed"]).accuracy.mean().tolist() == pytest.approx(
        runs.test_accuracy.tolist()
    )
    summary = results.summary().set_index(["condition", "metric"]).loc["clear-5", "test_accuracy"]
    first, second = runs.test_accuracy[:2]
    assert summary.high == pytest.approx((first + second) / 2 + 12.7062 * abs(first - second) / 2, abs=1e-4)
    assert results.curves().step.tolist() == [5, 10] * 4
    assert set(list(runs)[4:]) <= set(metric_names(validate(Config, STUDY["base"])))


def test_a_runs_frames_agree_with_its_results(finished):
    run = finished.run("clear-5", 1)
    assert run.pairs().accuracy.mean() == pytest.approx(run.results["test"]["accuracy"])
    assert run.curves()["all/validation_accuracy"].max() == run.results["validation"]["accuracy"]
    messages, language = run.messages(), run.language().set_index(["sender", "metric"])
    assert len(messages) == 2 * len(run.images.splits["test"])
    assert messages.query("sender == 'a-1'").length.mean() == pytest.approx(
        language.value["a-1", "message_length"]
    )
    assert len(finished.messages()) == 4 * len(messages)


def test_an_undefined_metric_comes_with_its_reason(finished, features, capsys):
    study(STUDY, data=features, out=finished.path)
    assert "dissim is undefined in clear-5, noisy-5, because this encoder has no" in capsys.readouterr().out


def test_resuming_keeps_runs_that_other_code_made(finished, features, tmp_path, monkeypatch):
    out = shutil.copytree(finished.path, tmp_path / "old")
    runs = [
        {key: run[key] for key in ("condition", "seed", "folder", "failure")}
        for run in finished.manifest["runs"]
    ]
    (out / "study.json").write_text(json.dumps({"format": 1, "runs": runs}))
    assert StudyResults(out).runs()["game.noise"].tolist() == [0, 0, 0.25, 0.25]
    monkeypatch.setattr("refpop.runners.study.planning.code_key", lambda: "edited")
    assert study(STUDY, data=features, out=out, resume=True, quiet=True).runs().equals(finished.runs())
    assert len(list(out.glob("runs/*/*"))) == 4
    assert StudyResults(out / "earlier/1").pairs().accuracy.equals(finished.pairs().accuracy)


def test_an_agent_from_another_seeds_run_is_not_compared_like_for_like(finished, features, tmp_path):
    start = {"run": finished.run("clear-5", 1).folder.path, "agent": "a-1"}
    base = STUDY["base"] | {"agents": [{"name": "a"}, {"name": "b"}]}
    conditions = {"new": {}, "old": {"agents.a.start_from": start}}
    keys = {"base": base, "seeds": 1, "conditions": conditions, "control": "new"}
    results = study(keys, {"game.vocab_size": 5}, data=features, out=tmp_path, quiet=True)
    assert not results.failures
    assert "not like for like" in (tmp_path / "results.md").read_text()


def test_parts_and_whole_sections_get_a_column_of_words():
    learners = {"hot": {"type": "gumbel", "temperature": 3}, "usual": "gumbel"}
    grid = {"agents.*.sender": ["gru"], "agents.a.learner": learners, "train.lr": ["1e-3"]}
    _, conditions = load_study({"base": quick_keys(train={}), "grid": grid})
    columns = columns_of({c.name: c.config(0) for c in conditions}, {c.name: c.labels for c in conditions})
    assert [list(row.values()) for row in columns.values()] == [
        ["gru", "hot", 0.001],
        ["gru", "usual", 0.001],
    ]


class Locked(Callback):
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"metrics": "topsim_shard"}, {}, "did you mean 'topsim_shared'"),
        ({"newcomers": [{"agent": {"encoder": "protopnet"}}]}, {}, "precomputed features"),
        ({"callbacks": [Locked()]}, {}, "'Locked' cannot be sent"),
        ({"seed": 3}, {}, "set seeds instead"),
        ({"game.vocab_size": 3}, {}, "the study varies this"),
        ({}, {"workers": 0}, "workers="),
        ({}, {"resume": True}, "resume=True: found no study .* with out="),
    ],
)
def test_a_faulty_study_is_refused_before_the_work(
    features, tmp_path, monkeypatch, changes, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        study(STUDY, changes, data=features, quiet=True, **arguments)
    assert not (tmp_path / "runs").exists()


def test_a_folder_in_use_is_refused_in_pythons_words(finished, features):
    with pytest.raises(InputError, match=r"^out='.*' is not empty; add resume=True to"):
        train(STUDY["base"], data=features, out=finished.run("clear-5", 0).folder.path)


@pytest.mark.slow
@pytest.mark.parametrize("start", [["script.py"], ["-c", "exec(open('script.py').read())"]])
def test_a_script_needs_no_guard_and_a_notebook_no_file(features, tmp_path, start):
    (tmp_path / "script.py").write_text(UNGUARDED.format(base=quick_keys(), data=str(features)))
    printed = subprocess.check_output([sys.executable, *start], cwd=tmp_path, text=True, timeout=240)
    assert printed.split() == ["begun", "10"]


def test_the_attribute_game_runs_in_a_study(tmp_path):
    keys = {"base": LISTENERS, "seeds": [1], "grid": {"speaker.epsilon": [0.1, 1]}, "control": 0.1}
    with pytest.raises(InputError, match="none of the policies is epsilon-greedy"):
        study(keys, {"policies": "active"}, out=tmp_path)
    results = study(keys, out=tmp_path, quiet=True)
    runs, run = results.runs(), results.run("1", 1)
    assert set(list(runs)[3:]) == set(metric_names(run.config)) - {"bayes_vi", "bayes_vi_random"}
    assert runs.bayes_validation_reward[1] == run.results["policies"]["bayes"]["validation"]["reward"]["6"]
    assert runs.bayes_test_reward.nunique() == 1 < runs.epsilon_greedy_test_reward.nunique()
    assert results.rewards().shape[0] == 2 * 2 * 2 * 2
    assert "paired by seed" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "curves.pdf").exists()


def test_a_callback_stops_the_attribute_game_whose_scores_bring_their_split(tmp_path):
    class Stops(Callback):
        def on_step(self, step, points):
            self.saw = list(self.agents), points["training_reward/epsilon_greedy"]
            self.stop()

    changes = {"callbacks": [stops := Stops()], "speaker.updates": 60, "seed": 1}
    run = listeners(LISTENERS, changes, out=tmp_path, quiet=True)
    curves = run.curves()
    assert (run.results["steps"], curves.step.tolist()) == (20, [20])
    assert stops.saw == (LISTENERS["policies"], curves["training_reward/epsilon_greedy"][0])
    run.folder.history.unlink()  # as in format 1
    assert ListenersRun(tmp_path).curves()[list(curves)].equals(curves)
    late = run.messages().query("practice_game == 6").groupby("policy").reward.mean()
    assert late["bayes"] > 0.6
    rules = AttributeSetup(scores=run.scores("speaker"), split="test").rules
    assert rules.pool.tolist() == run.images.splits["test"].tolist()
    assert np.array_equal(rules.speaker_scores, np.load(tmp_path / "scores-speaker.npy"))
    (tmp_path / "config.yaml").write_text(run.folder.config.read_text().replace("Stops", "Other"))
    with pytest.raises(InputError, match="trust=True"):
        listeners(tmp_path / "config.yaml", out=tmp_path, resume=True)
