import csv
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from distributed import LocalCluster
from helpers import ROOT, quick_keys, run_command

from refpop.common.errors import InputError
from refpop.runners.study.schema import load_study
from refpop.runners.study.tables import long_csv, tables

PARTS = """
from refpop.runners.callbacks import Callback

class Breaks(Callback):
    def on_step(self, step, points):
        raise RuntimeError("out of paper")

class Dies(Callback):
    def on_step(self, step, points):
        __import__("os")._exit(9)
"""


def write_study(folder, **changes):
    keys = {"base": quick_keys(), "seeds": 2, "grid": {"game.vocab_size": [2, 12]}, "control": "2", **changes}
    (folder / "study.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    return folder / "study.yaml"


def figures_of(out):
    rows = csv.DictReader((out / "results.csv").read_text().splitlines())
    return {(row["condition"], int(row["seed"]), row["metric"]): float(row["value"]) for row in rows}


def study(file, data, out, *more):
    return run_command(file, "--data", data, "--out", out, *more, command="study")


@pytest.fixture(scope="module")
def local(tmp_path_factory, features):
    folder = tmp_path_factory.mktemp("study")
    assert study(write_study(folder, newcomers=[{"steps": 10}]), features, folder / "out", "--workers=1") == 0
    return folder


def test_a_study_writes_figures_tables_and_curves(local):
    out, figures = local / "out", figures_of(local / "out")
    narrow, wide = (
        np.array([figures[name, seed, "test_accuracy"] for seed in (0, 1)]) for name in ("2", "12")
    )
    assert narrow[0] != narrow[1]
    assert (wide > narrow + 0.2).all()
    assert figures["12", 0, "newcomer_convnet_receiver_accuracy"] > 0.4
    gain = wide - narrow
    assert (
        f"| 12 | {gain.mean():+.3f} ± {12.7062 * abs(np.diff(gain)[0]) / 2:.3f} |"
        in (out / "results.md").read_text()
    )
    assert rf"12 & ${wide.mean():.3f} \pm" in (out / "results.tex").read_text()
    assert (out / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in (out / "curves.pdf").read_bytes()
    assert (out / "curves.png").stat().st_size > 10_000


def test_runs_draw_pictures_only_if_asked_and_their_figures_stay_the_same(local, features, tmp_path):
    file = write_study(tmp_path, seeds=1, grid={"game.vocab_size": [12]}, control=None, pictures=True)
    assert study(file, features, tmp_path / "out") == 0
    assert list(tmp_path.glob("out/runs/*/*/figures/vocabulary-*.png"))
    assert not list(local.glob("out/runs/*/*/figures"))
    assert figures_of(tmp_path / "out").items() <= figures_of(local / "out").items()


def test_workers_get_the_environment_as_it_is_now(local, features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PAPER", "A4")
    (tmp_path / "printer_parts.py").write_text(
        PARTS.replace('"out of paper"', '__import__("os").environ["PAPER"]')
    )
    file = write_study(
        tmp_path, seeds=1, grid={"callbacks": {"printing": "printer_parts:Breaks"}}, control=None
    )
    assert study(file, features, tmp_path / "out") == 1
    assert "RuntimeError: A4" in (tmp_path / "out" / "study.json").read_text()


def test_finished_runs_are_skipped_and_changed_or_failed_ones_stop_no_others(
    local, features, monkeypatch, capsys
):
    out, before = local / "out", figures_of(local / "out")
    kept = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/results.json")}
    monkeypatch.chdir(local)
    (local / "faulty_parts.py").write_text(PARTS)
    conditions = [
        {"name": "dies", "callbacks": "faulty_parts:Dies"},
        {"name": "breaks", "callbacks": "faulty_parts:Breaks"},
    ]
    conditions += [{"name": "2", "game.vocab_size": 2}, {"name": "12", "train": {"steps": 20}}]
    changed = write_study(local, grid={}, conditions=conditions, seeds=[0])
    (out / "results.csv").rename(out / "before.csv")
    assert study(changed, features, out, "--workers=1") == 1
    after, screen = figures_of(out), capsys.readouterr().out
    (out / "before.csv").replace(out / "results.csv")
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert after["2", 0, "test_accuracy"] == before["2", 0, "test_accuracy"]
    assert after["12", 0, "best_step"] == 20 != before["12", 0, "best_step"]
    assert "breaks, seed 0: FAILED: RuntimeError: out of paper" in screen
    failures = {
        run["condition"]: run["failure"] for run in json.loads((out / "study.json").read_text())["runs"]
    }
    assert "was killed" in failures["dies"]
    assert "| dies | n/a |" in (out / "results.md").read_text()


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_figures(local, features, tmp_path):
    with LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--host=127.0.0.1",
        ]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        workers, out, held = [subprocess.Popen(command) for _ in range(2)], tmp_path / "out", []

        def kill_one_mid_run():
            while not held and workers[0].poll() is None:
                time.sleep(0.01)
                open_files = [file.path for file in psutil.Process(workers[0].pid).open_files()]
                running = [Path(path).parent for path in open_files if path.endswith("history.jsonl")]
                if running and (running[0] / "checkpoints/last.safetensors").exists():
                    workers[0].send_signal(signal.SIGKILL)
                    held.append(not (running[0] / "results.json").exists())

        try:
            cluster.wait_for_workers(2)
            threading.Thread(target=kill_one_mid_run, daemon=True).start()
            file = write_study(tmp_path, newcomers=[{"steps": 10}])
            assert study(file, features, out, "--cluster", cluster.scheduler_address) == 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert held == [True]
    assert figures_of(out) == figures_of(local / "out")


def test_tables_worked_example_in_which_names_stay_text():
    odd = r"=1+1 a|b_ <i> 5% \input{x}"
    figures = {"c": {0: {"m": 0.1}, 1: {"m": 0.5}, 2: {"m": 0.3}}, odd: {0: {"m": 0.2}, 1: {"m": 0.6}}}
    means, differences = tables(figures, ["m", "absent"], 3, "c")
    assert means.rows[0] == ["c", "0.300 ± 0.497", "n/a"]
    assert differences.rows == [[odd, "+0.100 ± 0.000 (n=2)", "n/a"]]
    assert r"| =1+1 a\|b\_ \<i\> 5% \\input{x} |" in means.as_markdown()
    assert r"a\textbar{}b\_ \textless{}i\textgreater{} 5\% \textbackslash{}input\{x\} &" in means.as_latex()
    assert long_csv(figures).decode().splitlines()[-1].startswith("'=1+1")


@pytest.mark.parametrize(
    "file", sorted((ROOT / "configs/studies").glob("*.yaml")), ids=lambda path: path.stem
)
def test_shipped_studies_are_found_anywhere(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys, conditions = load_study(f"configs/studies/{file.name}", ["seeds=1", "train.steps=5"])
    configs = [condition.config(0) for condition in conditions]
    assert keys.seeds == (0,)
    assert len({config.model_dump_json() for config in configs}) == len(configs) >= 3
    assert {config.train.steps for config in configs} == {5}
    if "heterogeneity" in file.name:
        assert (conditions[1].name, configs[1].agents[1].encoder.type) == (
            "convnet-concept_whitening",
            "concept_whitening",
        )


def test_conditions_as_a_mapping_keep_their_capitals_and_reach_named_agents(tmp_path):
    (tmp_path / "base.yaml").write_text("train: {batch_size: 7}\nagents: [{name: Ann}, {name: Bo}]")
    (tmp_path / "s.yaml").write_text(
        "base: base.yaml\nconditions:\n  Plain:\n  GRU: {agents.Bo.sender: gru, train: {steps: 3}}"
    )
    plain, gru = load_study(tmp_path / "s.yaml")[1]
    config = gru.config(0)
    assert (plain.name, gru.name, config.train.batch_size, config.train.steps) == ("Plain", "GRU", 7, 3)
    assert [keys.sender.type for keys in config.agents] == ["lstm", "gru"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"control": "13"}, "no condition '13'"),
        ({"seeds": [1, 1]}, "appears 2 times"),
        ({"seeds": 10**9}, "limit of 10,000 runs"),
        ({"grid": {"game.vocab_size": [2, 1]}}, "condition '1': game.vocab_size"),
        ({"grid": {"seed": [2, 3]}}, "cannot set the seed"),
        ({"newcomers": [{"agent": {"encoder": "proto"}}]}, "unknown type 'proto'"),
    ],
)
def test_a_faulty_study_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(tmp_path, **changes))
