"""The `refpop` command. Heavy imports wait until the arguments and the config have passed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from refpop.common.cache import cache_root, cache_sizes, clear_cache, hash_of
from refpop.common.errors import InputError
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.newcomer_schema import NewcomerKeys
from refpop.runners.config.own_parts import refuse_code_within
from refpop.runners.config.reading import load_config, validate, with_overrides
from refpop.runners.config.schema import Config, Setting
from refpop.runners.config.sections import absolute
from refpop.runners.report.text import printable
from refpop.runners.store.folder import RUNS, RunFolder, read_json
from refpop.runners.study.schema import load_study

if TYPE_CHECKING:
    from refpop.runners.report.terminal import Terminal
    from refpop.runners.saved import Run

S = TypeVar("S", bound=Setting)

app = typer.Typer(
    help="Populations of agents that see differently invent a language.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[
    Path | None, typer.Option(metavar="CONFIG", help="A YAML file, such as those in configs/.")
]
DataPath = Annotated[str | None, typer.Option(metavar="PATH", help="Images. Default: drawn scenes.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Run folder. Default: a new one in runs/.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Overrides the config's seed.")]
Device = Annotated[str | None, typer.Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue --out, or the newest stopped run.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one key. Repeatable.")
]

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")]
Moved = Annotated[str | None, typer.Option(metavar="PATH", help="Where the run's images are, if moved.")]
Output = Annotated[Path | None, typer.Option(metavar="DIR", help="Default: a folder within the run.")]


@app.command()
def train(
    agents: ConfigFile = None,
    data: DataPath = None,
    out: Out = None,
    seed: Seed = None,
    device: Device = None,
    resume: Resume = False,
    overrides: Overrides = None,
) -> None:
    """Train a population on a referential game, and test every pair."""
    values = {"seed": seed, "device": device, "data.path": data}
    config, folder = _prepare(Config, agents, "--agents configs/mixed.yaml", out, resume, overrides, values)

    from refpop.runners.report.summaries import summarise_population
    from refpop.runners.train import run_population

    with _watched(folder) as terminal:
        summarise_population(run_population(config, folder, resume, terminal), terminal)


@app.command()
def listeners(
    config: ConfigFile = None,
    data: DataPath = None,
    out: Out = None,
    seed: Seed = None,
    device: Device = None,
    resume: Resume = False,
    overrides: Overrides = None,
) -> None:
    """Train speakers that work out which attributes their listener understands."""
    values = {"seed": seed, "device": device, "data.path": data}
    keys, folder = _prepare(
        ListenersConfig, config, "--config configs/listeners.yaml", out, resume, overrides, values
    )

    from refpop.runners.listeners import run_listeners
    from refpop.runners.report.summaries import summarise_listeners

    with _watched(folder) as terminal:
        summarise_listeners(run_listeners(keys, folder, resume, terminal), terminal)


@app.command()
def study(
    file: Annotated[
        Path, typer.Argument(metavar="STUDY", help="A YAML file, such as those in configs/studies/.")
    ],
    data: DataPath = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: runs/ and the file's name.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Default: one for each core.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
    device: Device = None,
    resume: Annotated[bool, typer.Option("--resume", help="Not needed: a study always continues.")] = False,
    overrides: Overrides = None,
) -> None:
    """Run conditions over seeds, and write tables and curves."""
    if workers and cluster:
        raise InputError("--workers and --cluster exclude each other; a cluster has its own workers")
    keys, conditions = load_study(file, overrides or (), {"device": device, "data.path": data})
    out = out or RUNS / file.stem

    from refpop.runners.report.summaries import summarise_study
    from refpop.runners.study.running import run_study

    with _terminal("To continue, repeat the command") as terminal:
        outcome = run_study(keys, conditions, out, workers, cluster, terminal)
        summarise_study(outcome.tables, terminal)
        terminal.say(f"Tables and curves: {out}")
    if outcome.failures:
        print(f"error: {len(outcome.failures)} of the runs failed; study.json says why", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def evaluate(
    run: RunPath,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Other images, or its own if moved.")
    ] = None,
    distractors: Annotated[int | None, typer.Option(metavar="N", min=1, help="Default: the run's.")] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Play with another run's agents.")
    ] = None,
    out: Output = None,
    device: Device = None,
) -> None:
    """Score every pair of a finished run, with encoder similarity and controls."""
    with _opened(run, None, device) as (saved, terminal):
        from refpop.runners.evaluate import evaluate, save_evaluation
        from refpop.runners.report.summaries import summarise_evaluation
        from refpop.runners.saved import Run

        other = Run(against, None, device or "auto", terminal.track) if against else None
        choices = data and absolute(data), distractors, against and absolute(str(against))
        out = out or run / ("evaluation" + f"-{hash_of(choices)[:8]}" * any(choices))
        summarise_evaluation(save_evaluation(evaluate(saved, data, distractors, other), out), terminal)
        terminal.say(f"Written to {out}")


@app.command()
def newcomer(
    run: RunPath,
    role: Annotated[str, typer.Option(metavar="sender|receiver")] = "receiver",
    encoder: Annotated[
        str, typer.Option(metavar="NAME", help="A built-in name or an import path.")
    ] = "convnet",
    steps: Annotated[int | None, typer.Option(metavar="N", help="Default: 300.")] = None,
    threshold: Annotated[float | None, typer.Option(metavar="ACCURACY", help="To count steps to.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An agent's key.")
    ] = None,
    data: Moved = None,
    out: Output = None,
    device: Device = None,
) -> None:
    """Let a new agent learn from a run's frozen population, beside learning from scratch."""
    agent = with_overrides({"encoder": encoder}, overrides or ())
    keys = validate(
        NewcomerKeys,
        {"role": role, "agent": agent, "threshold": threshold} | ({} if steps is None else {"steps": steps}),
    )
    with _opened(run, data, device) as (saved, terminal):
        from refpop.runners.newcomer import newcomer
        from refpop.runners.report.summaries import summarise_newcomer

        out = out or keys.place_in(run)
        summarise_newcomer(newcomer(saved, keys, out), terminal)
        terminal.say(f"Written to {out}")


@app.command()
def report(
    run: RunPath,
    data: Moved = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: report.html in the run.")] = None,
    device: Device = None,
) -> None:
    """Write one self-contained page about a finished run."""
    out = out or run
    out = out if out.suffix.lower() in (".html", ".htm") else out / "report.html"
    with _opened(run, data, device) as (saved, terminal):
        from refpop.runners.report.page import report

        report(saved, out)
        terminal.say(f"Written to {out}")


@app.command()
def export(
    run: RunPath,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, val, test or all.")] = "all",
    sender: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Default: all. Repeatable.")
    ] = None,
    data: Moved = None,
    out: Output = None,
    device: Device = None,
) -> None:
    """Write a finished run's language as a corpus."""
    with _opened(run, data, device) as (saved, terminal):
        from refpop.runners.export import export

        out = out or run / "export"
        terminal.say(f"{export(saved, out, split.lower(), sender or ())} messages written to {out}")


@app.command()
def check(
    config: Annotated[Path, typer.Argument(metavar="CONFIG")],
    data: DataPath = None,
    overrides: Overrides = None,
) -> None:
    """Try a config, its images and your own parts, and say what a run would need."""
    keys = load_config(Config, config, overrides or (), {"data.path": data})

    from refpop.runners.train import rehearse

    with _terminal() as terminal:
        rehearse(keys, RunFolder.fresh(config.stem), terminal)
        terminal.say("No fault found")


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Empty it. No run should be going.")] = False,
) -> None:
    """Show the size of the cache, or clear it."""
    sizes = {kind: size for kind, size in cache_sizes().items() if size}
    if clear:
        clear_cache()
    for kind, size in sizes.items():
        print(f"{size / 1e6:12,.1f} MB  {kind}")
    print(f"{sum(sizes.values()) / 1e6:12,.1f} MB  {'cleared from' if clear else 'in'} {cache_root()}")


def _prepare(
    kind: type[S],
    source: Path | None,
    example: str,
    out: Path | None,
    resume: bool,
    overrides: list[str] | None,
    values: dict[str, Any],
) -> tuple[S, RunFolder]:
    from_folder = source is None
    source = source or (RunFolder(out.expanduser()).config if resume and out else None)
    if source is None:
        raise InputError(f"{example.split()[0]} is missing; try {example}")
    config = load_config(kind, source, overrides or (), values)
    folder = RunFolder.choose(out, source.stem, resume)
    folder.check(config, resume)
    for part in config.own_parts() if from_folder and isinstance(config, Config) else ():
        refuse_code_within(folder.path, part)
    if config.data.path and not Path(config.data.path).exists():
        raise InputError(f"data: '{config.data.path}' is not a folder; give the folder that holds the images")
    return config, folder


@contextmanager
def _terminal(if_stopped: str = "") -> Iterator["Terminal"]:
    from refpop.runners.report.terminal import Terminal

    terminal = Terminal()
    try:
        yield terminal
    except KeyboardInterrupt:
        terminal.say(f"Stopped. {if_stopped}")
        raise typer.Exit(130) from None
    finally:
        terminal.close()


@contextmanager
def _watched(folder: RunFolder) -> Iterator["Terminal"]:
    with _terminal(f"To continue, repeat the command with --resume --out {folder.path}") as terminal:
        yield terminal
        terminal.point_to(folder.path)


@contextmanager
def _opened(path: Path, data: str | None, device: str | None) -> Iterator[tuple["Run", "Terminal"]]:
    read_json(RunFolder(path.expanduser()).manifest)

    from refpop.runners.saved import Run

    with _terminal() as terminal:
        yield Run(path, data, device or "auto", terminal.track), terminal


def main(arguments: list[str] | None = None) -> None:
    try:
        status = app(arguments, prog_name="refpop", standalone_mode=False)
    except typer.TyperException as error:
        status = _fail(error.format_message())
    except (InputError, OSError) as error:
        status = _fail(str(error))
    sys.exit(status or 0)


def _fail(message: str) -> int:
    print(message if message.startswith("Usage") else f"error: {printable(message)}", file=sys.stderr)
    return 2
