"""What the commands share: choosing a folder, opening a run, and ending well when stopped."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from refpop.common.disk import writing
from refpop.common.errors import InputError
from refpop.runners.config.listeners_schema import kind_of
from refpop.runners.config.reading import differences, load_config, read_tree
from refpop.runners.config.schema import Config, Setting
from refpop.runners.interrupts import Terminated, interruptible
from refpop.runners.report.screen import forgiving
from refpop.runners.store.folder import FREE_TO_CHANGE, RUNS, RunFolder, read_json
from refpop.runners.store.trust import check_trust_of_file, trust_sources
from refpop.runners.study.schema import MANIFEST, Condition, Study, load_study

if TYPE_CHECKING:
    from refpop.runners.report.terminal import Terminal
    from refpop.runners.saved import Run

S = TypeVar("S", bound=Setting)
INTERRUPTED, TERMINATED = 130, 143


def prepare(
    kind: type[S],
    source: Path | None,
    example: str,
    out: Path | None,
    resume: bool,
    overrides: list[str] | None,
    values: dict[str, Any],
    trust: bool = False,
) -> tuple[S, RunFolder]:
    source = source or (RunFolder(out.expanduser()).config if resume and out else None)
    if source is None:
        raise InputError(f"{example.split()[0]} is missing; try {example}")
    config = load_config(kind, source, overrides or (), values)
    folder = RunFolder.choose(out, source.stem, resume)
    if trust:
        trust_sources(config)
    folder.check(config, resume)
    check_trust_of_file(kind, source, trust, is_a_run=source == folder.config)
    if config.data.path and not Path(config.data.path).exists():
        raise InputError(f"data: '{config.data.path}' does not exist; check the path")
    return config, folder


def load_any(file: Path, overrides: Sequence[str], values: dict[str, Any], trust: bool) -> Setting | Study:
    """A study or either game's config, told apart by the keys that only they have."""
    given = read_tree(file)
    if (given.keys() - Config.model_fields.keys()) & Study.model_fields.keys() and "agents" not in given:
        return load_study(file, overrides, values)[0]
    config: Setting = load_config(kind_of(given), file, overrides, values)
    check_trust_of_file(type(config), file, trust)
    if trust:
        trust_sources(config)
    return config


def study_folder(conditions: Sequence[Condition], out: Path | None, stem: str, resume: bool) -> Path:
    """A study that is resumed goes on with the runs that were begun, so their settings must be the same."""
    path, by_name = (out or RUNS / stem).expanduser(), {each.name: each for each in conditions}
    begun = (path / MANIFEST).exists()
    if resume and not begun and not out:
        raise InputError(f"--resume: found no study in '{path}'; name its folder with --out")
    for run in read_json(path / MANIFEST)["runs"] if resume and begun else ():
        folder = RunFolder(path / run["folder"])
        if run["condition"] not in by_name:
            raise InputError(
                f"--resume: the study had a condition '{run['condition']}'; restore it, or leave --resume out"
            )
        if folder.config.exists():
            config = folder.check(by_name[run["condition"]].config(run["seed"]), resume=True)
            # One run may be extended. In a study, that is another condition.
            saved = load_config(type(config), folder.config)
            for key, old, new in differences(saved.model_dump(), config.model_dump()):
                if key not in FREE_TO_CHANGE:
                    raise InputError(
                        f"--resume: {key} was {old} and is now {new}; restore it, or leave --resume out"
                    )
    return path


@contextmanager
def on_terminal(if_stopped: str = "") -> Iterator["Terminal"]:
    from refpop.runners.report.terminal import Terminal

    # Users' parts print too.
    with interruptible(), redirect_stdout(forgiving(sys.stdout)):
        terminal = Terminal()
        try:
            yield terminal
        except KeyboardInterrupt as stop:
            terminal.say(f"Stopped. {if_stopped}")
            raise typer.Exit(TERMINATED if isinstance(stop, Terminated) else INTERRUPTED) from None
        finally:
            terminal.close()


@contextmanager
def watched(folder: RunFolder) -> Iterator["Terminal"]:
    advice = f"To continue, repeat the command with --resume --out {shlex.quote(str(folder.path))}"
    with on_terminal(advice) as terminal, writing(folder.path):
        yield terminal
        terminal.point_to(folder.path)


@contextmanager
def opened(
    path: Path, data: str | None, device: str | None, trust: bool
) -> Iterator[tuple["Run", "Terminal"]]:
    read_json(RunFolder(path.expanduser()).manifest)

    from refpop.runners.saved import Run

    with on_terminal() as terminal:
        yield (
            Run(path, data, device or "auto", terminal.track, trust=trust, on_read=terminal.describe),
            terminal,
        )
