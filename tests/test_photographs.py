import os

import pytest
from helpers import results_of, run_command

pytestmark = pytest.mark.photographs


def test_the_cub10_population_talks_about_birds(tmp_path):
    data = os.environ["REFPOP_CUB"]
    assert run_command("--agents", "configs/cub10.yaml", "--data", data, "--out", tmp_path) == 0
    results = results_of(tmp_path)
    test, encoders = results["test"], results["encoders"]
    assert test["accuracy"] >= 0.78
    assert min(pair["accuracy"] for pair in test["pairs"]) >= 0.6
    assert test["controls"]["shuffled_messages"] == pytest.approx(results["chance"], abs=0.03)
    assert min(report["accuracy"] for report in encoders.values()) >= encoders["conv"]["accuracy"] - 0.07
    assert min(encoders[name]["concept_auc"] for name in ("cw", "cw-rl")) >= 0.9
