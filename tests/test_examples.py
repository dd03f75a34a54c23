import re
import runpy
import sys

import pytest
from helpers import ROOT

# The range that an example's last printed accuracy must lie in.
ACCURACIES = {
    "pettingzoo_parallel": (0.6, 0.74),
    "gymnasium_vector": (0.9, 1),
    "sb3_scripted": (0.9, 1),
    "sb3_invent_a_language": (0.6, 1),
    "sb3_joins_a_run": (0.7, 1),
    "supersuit_shared_policy": (0.7, 0.93),
    "two_learners": (0.8, 1),
    "torchrl_rollout": (0.08, 0.26),
    "precomputed_features": (0.7, 1),
    "library": (0.8, 1),
    **{f"own_{part}": (0.7, 1) for part in ("game", "loss", "scorer", "baseline", "player")},
    "study_in_python": (0.7, 1),
    "attribute_game": (0.72, 1),
    "stop_and_extend": (0.7, 1),
    "start_from": (0.7, 1),
    **{
        f"own_{part}": (0.7, 1)
        for part in ("encoder", "sender", "receiver", "learner", "pairing", "metric", "callback")
    },
}
# Quicker tests cover what the last two lines show.
SLOW = (
    *("sb3_scripted", "sb3_invent_a_language"),
    *("own_loss", "own_scorer", "own_baseline", "own_player", "own_pairing", "own_game"),
    *("study_in_python", "attribute_game", "start_from", "stop_and_extend", "own_callback", "own_metric"),
)


SCRIPTS = [
    pytest.param(
        path,
        id=path.stem,
        marks=[pytest.mark.slow] * (path.stem in SLOW),
    )
    for path in sorted((ROOT / "examples").glob("*.py"))
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_example(script, request, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    arguments = [str(request.getfixturevalue("mixed_run"))] if "RUN" in script.read_text() else []
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    monkeypatch.syspath_prepend(script.parent)
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    if script.stem == "pettingzoo_aec":
        assert printed.count("<- choice") == 2
    else:
        least, most = ACCURACIES[script.stem]
        assert least <= float(re.findall(r"accuracy ([\d.]+)", printed)[-1]) <= most
