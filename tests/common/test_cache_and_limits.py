import ast
import json

import psutil
import pytest

from refpop.common import cache, cores, versions
from refpop.common.errors import InputError


def build(folder):
    (folder / "a").write_text("made")


def test_an_entry_is_made_again_after_an_edit_that_can_affect_it_or_an_upgrade(tmp_path, monkeypatch):
    def entries():
        return cache.cached("images", str(tmp_path), build), cache.cached("encoders", str(tmp_path), build)

    (images, encoders), whole = entries(), versions.code_key()
    monkeypatch.setitem(versions._SOURCES, "runners/report/page.py", "edited")
    assert (entries(), versions.code_key() == whole) == ((images, encoders), False)
    monkeypatch.setitem(versions._SOURCES, "agents/encoders/convnet.py", "edited")
    assert (entries()[0] == images, entries()[1] == encoders) == (True, False)
    monkeypatch.setattr(versions, "_version", lambda name: "99")
    assert (entries()[0] == images, versions.versions()["torch"]) == (False, "99")


def test_the_source_that_keys_an_entry_exists_and_holds_all_that_it_imports():
    for sources in (cache.READING, cache.SEEING):
        assert all((versions.ROOT / source).exists() for source in sources)
        folders = tuple(source.replace(".py", "/") for source in sources if "runners" not in source)
        for name in (name for name in versions._SOURCES if name.replace(".py", "/").startswith(folders)):
            for node in ast.walk(ast.parse((versions.ROOT / name).read_bytes())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("refpop."):
                    assert f"{node.module[7:].replace('.', '/')}/".startswith(folders), name


def test_only_our_entries_are_cleared_or_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path))
    unmarked, cut_short, foreign = (cache.cached("tables", key, build) for key in range(3))
    (unmarked / cache.MARK).unlink()
    (cut_short / cache.CHECKSUMS).unlink()
    (foreign / cache.MARK).unlink()
    (foreign / cache.CHECKSUMS).write_text(json.dumps({"a": "my own sum"}))
    with pytest.raises(InputError, match="did not write it"):
        cache.cached("tables", 2, build)
    cache.clear_cache()
    assert list(tmp_path.glob("*/*/")) == [foreign]
    assert (foreign / "a").read_text() == "made"


@pytest.mark.parametrize(
    ("membership", "files", "variables", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, {}, (64, 2**40)),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}, {}, (3, 4096)),
        ("0::/job/step", {"job/memory.max": "512", "job/step/memory.max": "max"}, {}, (64, 512)),
        (
            "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc",
            {
                "memory/memory.limit_in_bytes": "99",
                "cpu/cpu.cfs_quota_us": "20",
                "cpu/cpu.cfs_period_us": "10",
            },
            {},
            (2, 99),
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, {}, (64, 2**40)),
        ("", {}, {"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "256"}, (4, 2**30)),
        ("", {}, {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "0"}, (8, 2**40)),
    ],
)
def test_containers_and_schedulers_limit_cores_and_memory(
    tmp_path, monkeypatch, membership, files, variables, expected
):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n" * bool(text))
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda real=psutil.virtual_memory: real()._replace(total=2**40)
    )
    assert (cores.cores(), cores.memory_limit()) == expected
