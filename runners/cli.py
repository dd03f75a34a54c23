"""The `refpop` command. Heavy imports wait until the arguments and the config have passed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refpop.datasets.errors import InputError
from refpop.runners.config import C, load_config
from refpop.runners.folder import RunFolder
from refpop.runners.listeners_schema import ListenersConfig
from refpop.runners.schema import Config

if TYPE_CHECKING:
    from refpop.runners.terminal import Terminal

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

    from refpop.runners.run import run_population
    from refpop.runners.summaries import summarise_population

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
    from refpop.runners.summaries import summarise_listeners

    with _watched(folder) as terminal:
        summarise_listeners(run_listeners(keys, folder, resume, terminal), terminal)


def _prepare(
    kind: type[C],
    source: Path | None,
    example: str,
    out: Path | None,
    resume: bool,
    overrides: list[str] | None,
    values: dict[str, Any],
) -> tuple[C, RunFolder]:
    named = RunFolder(out.expanduser()) if out else None
    source = source or (named.config if resume and named else None)
    if source is None:
        raise InputError(f"{example.split()[0]} is missing; try {example}")
    config = load_config(kind, source, overrides or (), values)
    folder = named or (RunFolder.latest if resume else RunFolder.fresh)(source.stem)
    folder.check(config, resume)
    if config.data.path and not Path(config.data.path).is_dir():
        raise InputError(f"data: '{config.data.path}' is not a folder; give the folder that holds the images")
    return config, folder


@contextmanager
def _watched(folder: RunFolder) -> Iterator["Terminal"]:
    from refpop.runners.terminal import Terminal

    terminal = Terminal()
    try:
        yield terminal
        terminal.point_to(folder.path)
    except KeyboardInterrupt:
        terminal.say(f"Stopped. To continue, repeat the command with --resume --out {folder.path}")
        raise typer.Exit(130) from None
    finally:
        terminal.close()


def main(arguments: list[str] | None = None) -> None:
    try:
        status = app(arguments, prog_name="refpop", standalone_mode=False)
    except typer.TyperException as error:
        status = _fail(error.format_message())
    except (InputError, OSError) as error:
        status = _fail(str(error))
    sys.exit(status or 0)


def _fail(message: str) -> int:
    print(message if message.startswith("Usage") else f"error: {message}", file=sys.stderr)
    return 2
