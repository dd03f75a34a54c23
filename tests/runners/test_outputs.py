"""No command replaces or deletes what refpop did not write, or a result made with other options."""

import json
import shutil

import pytest
from helpers import quick_keys, run_command
from torch.utils.tensorboard import SummaryWriter

from refpop.common.errors import InputError
from refpop.runners.api import Callback, train
from refpop.runners.store.outputs import LEDGER, Outputs


@pytest.fixture(scope="module")
def original(features, tmp_path_factory):
    return train(
        quick_keys(), {"train.steps": 5}, data=features, out=tmp_path_factory.mktemp("run"), quiet=True
    )


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.folder.path, tmp_path / "run")


def test_only_the_same_options_replace_a_result_and_only_while_it_is_unedited(tmp_path):
    first, other = (Outputs(tmp_path, ["a"], options) for options in (1, 2))
    first.write({"a": b"one"})
    first.check().write({"a": b"again"})
    with pytest.raises(InputError, match="other options"):
        other.write({"a": b"two"})
    assert (tmp_path / "a").read_bytes() == b"again"
    (tmp_path / "a").write_text("edited")
    with pytest.raises(InputError, match="changed since"):
        first.check()
    with pytest.raises(InputError, match="is a file"):
        Outputs(tmp_path / "a" / "b", ["c"], 1).check()


@pytest.mark.parametrize("ledger", ["", "[]", '{"a": 1}', '{"a": {"options": 1}}'])
def test_a_damaged_ledger_vouches_for_nothing(tmp_path, ledger):
    Outputs(tmp_path, ["a"], 1).write({"a": b"one"})
    (tmp_path / LEDGER).write_text(ledger)
    with pytest.raises(InputError, match="no record"):
        Outputs(tmp_path, ["a"], 1).check()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("export", "metadata.json"),
        ("evaluate", "cka.png"),
        ("newcomer", "newcomer.pdf"),
        ("report", "report.html"),
    ],
)
def test_a_users_file_is_refused_before_the_images_are_read(run, tmp_path, command, name, capsys):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    assert run_command(run, "--out", out, command=command) == 2
    said = capsys.readouterr()
    assert (name in said.err, said.out) == (True, "")
    assert {file.name: file.read_text() for file in out.iterdir()} == {name: "mine"}


def test_exports_with_other_options_or_of_another_run_keep_apart(run, features, tmp_path, capsys):
    for options in ([], ["--split=test"], ["--sender=a-2"], []):
        assert run_command(run, *options, command="export") == 0
        assert "360 rows of features in 12 classes" in capsys.readouterr().out
    made = [json.loads(file.read_text()) for file in run.glob("export*/metadata.json")]
    assert sorted((each["split"], *each["senders"]) for each in made) == [
        ("all", "a-1"),
        ("all", "a-2"),
        ("test", "a-1"),
    ]
    other = train(quick_keys(), {"train.steps": 6}, data=features, out=tmp_path / "other", quiet=True)
    assert run_command(other.folder.path, "--out", run / "export", command="export") == 2


@pytest.mark.parametrize(
    ("command", "taken", "beside"),
    [("export", "export/corpus.jsonl", "export-2/corpus.jsonl"), ("report", "report.html", "report-2.html")],
)
def test_a_default_place_that_is_taken_gives_way_to_the_next(run, command, taken, beside):
    (run / taken).parent.mkdir(exist_ok=True)
    (run / taken).write_text("older")
    assert run_command(run, command=command) == 0
    assert (run / taken).read_text() == "older"
    assert (run / beside).stat().st_size > 1000


def test_a_callbacks_own_events_stay_and_those_of_format_1_are_replaced(features, tmp_path):
    class Logs(Callback):
        def on_start(self, folder, step):
            with SummaryWriter(folder, filename_suffix=".mine") as writer:
                writer.add_text("config", "my own")
            with SummaryWriter(folder, filename_suffix=".old") as writer:
                writer.add_text("config", "    seed: 0\n    device: auto")

    train(quick_keys(callbacks=[Logs]), {"train.steps": 1}, data=features, out=tmp_path, quiet=True)
    assert sorted(file.suffix for file in tmp_path.glob("events.*")) == [".mine", ".refpop"]
