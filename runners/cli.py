"""The `refpop` command. Heavy imports wait until the arguments and the config have passed."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from refpop.datasets.errors import InputError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


@app.callback()
def refpop() -> None:
    """Populations of agents that see differently invent a language."""


@app.command()
def train(
    agents: Annotated[Path | None, typer.Option(metavar="CONFIG", help="Such as configs/mixed.yaml.")] = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Images. Default: drawn scenes.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run folder. Default: a new one in runs/.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Overrides the config's seed.")] = None,
    device: Annotated[str | None, typer.Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue --out, or the newest stopped run.")
    ] = False,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as train.steps=100. Repeatable."),
    ] = None,
) -> None:
    """Train a population on a referential game, and test every pair."""
    from refpop.runners.config import load_config
    from refpop.runners.folder import RunFolder

    out = out.expanduser() if out else None
    source = agents or (RunFolder(out).config if resume and out else None)
    if source is None:
        raise InputError("--agents is missing; try --agents configs/mixed.yaml")
    config = load_config(source, overrides or (), seed=seed, device=device, **{"data.path": data})
    folder = (
        RunFolder(out) if out else RunFolder.latest(source.stem) if resume else RunFolder.fresh(source.stem)
    )
    folder.check(config, resume)
    if config.data.path and not Path(config.data.path).is_dir():
        raise InputError(f"data: '{config.data.path}' is not a folder; give the folder that holds the images")

    from refpop.runners.run import run_population
    from refpop.runners.terminal import Terminal

    terminal = Terminal()
    try:
        terminal.summarise(run_population(config, folder, resume, terminal), folder.path)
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
