"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest
import yaml
from helpers import ROOT, run_command

from refpop.runners.config.reading import load_config
from refpop.runners.config.schema import Config
from refpop.runners.study.schema import load_study

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(python|yaml|sh)\n(.*?)```", re.DOTALL)
# So that no command downloads weights or takes long.
SMALL = ["--set=vision={backbone: small, image_size: 32}", "--set=data.views=1", "--set=train.steps=5"]
SHRUNK = {"check": SMALL, "train": SMALL, "study": [*SMALL, "--set=seeds=1"], "newcomer": ["--steps=5"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_a_pages_examples_run(page, photos, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(photos)
    text, names = page.read_text(), {}
    if "runs/my-run" in text:
        shutil.copytree(request.getfixturevalue("mixed_run"), tmp_path / "runs/my-run")
    for language, code in BLOCK.findall(text):
        named = re.match(r"# (\w+\.\w+)\n", code)
        (file := tmp_path / (named[1] if named else "block")).write_text(code)
        if language == "yaml":
            load_study(file) if "base" in yaml.safe_load(code) else load_config(Config, file)
        elif language == "sh":
            for _, command, *words in map(shlex.split, code.splitlines()):
                assert run_command(*words, *SHRUNK.get(command, []), command=command) == 0
        elif "SLURMCluster" not in code:
            exec(code, names)
    if page.stem == "envs":
        assert names["scores"]["conv", "ppo"] > 0.5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
