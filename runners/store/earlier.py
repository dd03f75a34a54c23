"""Before a finished run is extended, it is set aside under `earlier/`, where it is a run of its own."""

import itertools
from contextlib import suppress
from pathlib import Path

from refpop.common.cache import hash_file
from refpop.runners.store.files import write_atomically
from refpop.runners.store.folder import RunFolder
from refpop.runners.store.outputs import LEDGER, Outputs

DEFAULT_PLACES = ("evaluation*", "export*", "newcomers/*")


def set_aside(run: RunFolder) -> None:
    """Its results go last, so after a kill this is simply done again, into the same place."""
    results = run.results.read_bytes()
    places = (RunFolder(run.path / "earlier" / str(number)) for number in itertools.count(1))
    aside = next(
        place.path
        for place in places
        if not place.path.exists()
        or (place.results.read_bytes() == results if place.results.exists() else place.manifest.exists())
    )
    weights = [run.checkpoint("best"), *run.path.glob("encoders/[!.]*"), *run.path.glob("figures/[!.]*")]
    for file in filter(Path.is_file, (run.manifest, run.config, run.history, *weights)):
        write_atomically(aside / file.relative_to(run.path), file.read_bytes())
    for folder in [run.path, *(folder for place in DEFAULT_PLACES for folder in run.path.glob(place))]:
        if (folder / LEDGER).is_file() and not folder.is_symlink():
            _move_outputs(folder, aside / folder.relative_to(run.path))
    if not run.checkpoint("last").exists():
        write_atomically(run.checkpoint("last"), run.checkpoint("best").read_bytes())
    write_atomically(RunFolder(aside).results, results)
    run.results.unlink()


def _move_outputs(folder: Path, aside: Path) -> None:
    """Reports and the like would pass for the longer run's. One that the user has edited stays."""
    write_atomically(aside / LEDGER, (folder / LEDGER).read_bytes())
    for name, entry in Outputs(folder, (), None).ledger().items():
        file = folder / name
        inside = file.resolve().is_relative_to(folder.resolve()) and not Path(name).is_absolute()
        if inside and file.is_file() and hash_file(file) in entry["digests"]:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            file.replace(aside / name)
            with suppress(OSError):  # it still holds something
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
    if list(folder.iterdir()) == [folder / LEDGER]:
        (folder / LEDGER).unlink()
        folder.rmdir()
