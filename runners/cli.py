"""The `refpop` command. Heavy imports wait until the arguments and the config have passed."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from refpop.common.cache import cache_root, cache_sizes, clear_cache, hash_of
from refpop.common.disk import FULL
from refpop.common.errors import InputError, naming_flags
from refpop.common.process import tune_process
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.newcomer_schema import NewcomerKeys
from refpop.runners.config.reading import validate, with_overrides
from refpop.runners.config.schema import Config
from refpop.runners.config.sections import absolute
from refpop.runners.ranks.launch import lead_command
from refpop.runners.report.text import printable
from refpop.runners.shell import load_any, on_terminal, opened, prepare, study_folder, watched
from refpop.runners.store.folder import RunFolder
from refpop.runners.study.launching import launcher
from refpop.runners.study.schema import load_study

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
Trust = Annotated[
    bool, typer.Option("--trust", help="Let a run from elsewhere import the code that it names.")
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
    trust: Trust = False,
) -> None:
    """Train a population on a referential game, and test every pair."""
    values = {"seed": seed, "device": device, "data.path": data}
    config, folder = prepare(
        Config, agents, "--agents configs/mixed.yaml", out, resume, overrides, values, trust
    )

    from refpop.runners.report.summaries import summarise_population
    from refpop.runners.train import run_population

    with watched(folder) as terminal:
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
    trust: Trust = False,
) -> None:
    """Train speakers that work out which attributes their listener understands."""
    values = {"seed": seed, "device": device, "data.path": data}
    keys, folder = prepare(
        ListenersConfig, config, "--config configs/listeners.yaml", out, resume, overrides, values, trust
    )

    from refpop.runners.listeners import run_listeners
    from refpop.runners.report.summaries import summarise_listeners

    with watched(folder) as terminal:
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
        int | None, typer.Option(metavar="N", min=1, help="Default: one a core, or two a GPU.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
    device: Device = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Only continue: refuse if a begun run's settings have changed.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Run conditions over seeds, and write tables and curves."""
    values = {key: value for key, value in (("device", device), ("data.path", data)) if value}
    keys, conditions = load_study(file, overrides or (), values)
    out = study_folder(conditions, out, file.stem, resume)
    if not cluster:
        launcher()

    from refpop.runners.report.summaries import summarise_study
    from refpop.runners.study.running import run_study

    with on_terminal("To continue, repeat the command") as terminal:
        outcome = run_study(keys, conditions, out, workers, cluster, terminal, resume)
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
    trained_on: Moved = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="data.KEY=VALUE", help="How to read --data.")
    ] = None,
    out: Output = None,
    device: Device = None,
    trust: Trust = False,
) -> None:
    """Score every pair of a finished run, with encoder similarity and controls."""
    reading = with_overrides({}, overrides or ())
    data_keys = reading.pop("data", {})
    if reading or not isinstance(data_keys, dict):
        raise InputError("--set: evaluate takes only keys of data, such as data.labels.file=labels.csv")
    with opened(run, trained_on, device, trust) as (saved, terminal):
        from refpop.runners.evaluate import FILES, evaluate, save_evaluation
        from refpop.runners.report.summaries import summarise_evaluation
        from refpop.runners.saved import Run

        other = None
        if against:
            other = Run(against, None, device or "auto", terminal.track, trust=trust, on_read=saved.on_read)
        choices = data and absolute(data), distractors, against and absolute(str(against)), *data_keys.items()
        default = saved.folder.path / ("evaluation" + f"-{hash_of(choices)[:8]}" * any(choices))
        outputs = saved.outputs(out, default, FILES, choices)
        results = evaluate(saved, data, distractors, other, data_keys)
        save_evaluation(results, outputs)
        summarise_evaluation(results, terminal)
        terminal.say(f"Written to {outputs.folder}")


@app.command()
def newcomer(
    run: RunPath,
    role: Annotated[str, typer.Option(metavar="sender|receiver")] = "receiver",
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name or an import path. Default: convnet.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Default: 300.")] = None,
    threshold: Annotated[float | None, typer.Option(metavar="ACCURACY", help="To count steps to.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An agent's key.")
    ] = None,
    data: Moved = None,
    out: Output = None,
    device: Device = None,
    trust: Trust = False,
) -> None:
    """Let a new agent learn from a run's frozen population, beside learning from scratch."""
    agent = with_overrides({"encoder": encoder} if encoder else {}, overrides or ())
    keys = validate(
        NewcomerKeys,
        {"role": role, "agent": agent, "threshold": threshold} | ({} if steps is None else {"steps": steps}),
    )
    with opened(run, data, device, trust) as (saved, terminal):
        from refpop.runners.newcomer import newcomer, outputs_of
        from refpop.runners.report.summaries import summarise_newcomer

        out = outputs_of(saved, keys, out).folder
        summarise_newcomer(newcomer(saved, keys, out), terminal)
        terminal.say(f"Written to {out}")


@app.command()
def report(
    run: RunPath,
    data: Moved = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: report.html in the run.")] = None,
    device: Device = None,
    trust: Trust = False,
) -> None:
    """Write one self-contained page about a finished run."""
    with opened(run, data, device, trust) as (saved, terminal):
        from refpop.runners.report.page import report

        terminal.say(f"Written to {report(saved, out)}")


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
    trust: Trust = False,
) -> None:
    """Write a finished run's languages, as a corpus for each sender."""
    with opened(run, data, device, trust) as (saved, terminal):
        from refpop.runners.export import export

        for name, corpus in export(saved, out, split.lower(), sender or ()).items():
            terminal.say(f"{name}: {corpus}")


@app.command()
def check(
    config: Annotated[Path, typer.Argument(metavar="CONFIG")],
    data: DataPath = None,
    overrides: Overrides = None,
    trust: Trust = False,
) -> None:
    """Try a config or a study, its images and your own parts, and say what it would need."""
    values, folder = {"data.path": data} if data else {}, RunFolder.fresh(config.stem)
    keys = load_any(config, overrides or (), values, trust)

    from refpop.runners.listeners import rehearse_listeners
    from refpop.runners.study.running import check_study
    from refpop.runners.train import rehearse

    with on_terminal() as terminal:
        if isinstance(keys, Config):
            rehearse(keys, folder, terminal)
        elif isinstance(keys, ListenersConfig):
            rehearse_listeners(keys, folder, terminal)
        else:
            check_study(config, overrides or (), values, terminal)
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


@naming_flags()
def main(arguments: list[str] | None = None) -> None:
    tune_process()
    try:
        lead_command(sys.argv[1:] if arguments is None else arguments)
        status = app(arguments, prog_name="refpop", standalone_mode=False)
    except typer.TyperException as error:
        status = _fail(error.format_message())
    except InputError as error:
        status = _fail(str(error))
    except OSError as error:
        status = _fail(f"{error}; free some room on that disk" if error.errno in FULL else str(error))
    sys.exit(status or 0)


def _fail(message: str) -> int:
    print(message if message.startswith("Usage") else f"error: {printable(message)}", file=sys.stderr)
    return 2
