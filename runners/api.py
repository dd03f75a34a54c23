"""refpop from Python or a notebook."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from refpop.common.errors import InputError
from refpop.runners.callbacks import Callback
from refpop.runners.config.reading import read_tree, validate, with_values
from refpop.runners.config.schema import Config
from refpop.runners.evaluate import evaluate
from refpop.runners.report.terminal import Terminal
from refpop.runners.saved import Run
from refpop.runners.store.folder import RunFolder
from refpop.runners.store.trust import check_trust_of_file
from refpop.runners.train import rehearse, run_population

__all__ = ["Callback", "InputError", "Run", "check", "evaluate", "train"]
Source = str | Path | Mapping[str, Any]


def train(
    config: Source,
    changes: Mapping[str, Any] | None = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    trust: bool = False,
) -> Run:
    """`config` is a file or its keys, in which a part may be an object. `changes` set dotted keys.

    `trust` is for the config of a run from elsewhere, if it names parts of its own.
    """
    checked, stem = (
        _config(config, changes, data, trust),
        "run" if isinstance(config, Mapping) else Path(config).stem,
    )
    folder = RunFolder.choose(Path(out) if out else None, stem, resume)
    folder.check(checked, resume)
    run_population(checked, folder, resume, Terminal(quiet))
    return Run(folder.path, checked.data.path, checked.device, trust=True)


def check(
    config: Source,
    changes: Mapping[str, Any] | None = None,
    *,
    data: str | Path | None = None,
    trust: bool = False,
) -> None:
    """Raise an `InputError` that says what would stop `train`, such as a fault in one of your parts."""
    rehearse(_config(config, changes, data, trust), RunFolder.fresh("check"), Terminal(quiet=True))


def _config(
    config: Source, changes: Mapping[str, Any] | None, data: str | Path | None, trust: bool
) -> Config:
    if not isinstance(config, Mapping):
        check_trust_of_file(Path(config), trust)
    tree = dict(config) if isinstance(config, Mapping) else read_tree(config)
    return validate(
        Config, with_values(tree, {**(changes or {}), **({"data.path": str(data)} if data else {})})
    )
