"""The guard on what commands write: none replaces a user's file, or a result made with other options."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from refpop.common.cache import hash_file, hash_of
from refpop.common.errors import InputError
from refpop.runners.ranks.launch import only_on_rank_0
from refpop.runners.store.folder import write_atomically
from refpop.runners.store.migrations import FORMAT

# In each folder of results: by file name, the options that it was made with and what it may hold.
LEDGER = ".refpop-outputs.json"


def as_json(content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False).encode()


@dataclass(frozen=True)
class Outputs:
    """The files of one result. Call `check` before the work, and `write` after it."""

    folder: Path
    names: Sequence[str]
    options: object  # JSON-like: all that makes this result differ from another

    def check(self) -> Self:
        only_on_rank_0()
        if obstacle := self.obstacle():
            raise InputError(f"--out: {obstacle}; name another place, or move it away")
        return self

    def or_next_free(self, rename_file: bool = False) -> Self:
        """For a default place: itself or, if that is taken, the first free one of `NAME-2`, `NAME-3`..."""
        places = (self._numbered(number, rename_file) for number in itertools.count(1))
        # No number helps if the fault lies higher up, and `check` names it.
        return next((place for place in itertools.islice(places, 1000) if not place.obstacle()), self).check()

    def obstacle(self) -> str | None:
        """Why the files cannot be written here."""
        for place in {parent for name in self.names for parent in (self.folder / name).parents}:
            if (place.exists() or place.is_symlink()) and not place.is_dir():
                return f"'{place}' is a file"
        ledger = self.ledger()
        for name in self.names:
            path, entry = self.folder / name, ledger.get(name)
            if not (path.exists() or path.is_symlink()):
                continue
            if not entry or not path.is_file():
                return f"'{path}' exists, and refpop has no record of writing it"
            if hash_file(path) not in entry["digests"]:
                return f"'{path}' has been changed since refpop wrote it"
            if entry["options"] != hash_of(self.options):
                return f"'{path}' is an earlier result, of another run or other options"
        return None

    def write(self, files: Mapping[str, bytes]) -> None:
        """By name, in this order. They are checked again, as the work may have taken hours."""
        replace(self, names=list(files)).check()
        ledger = self.ledger()
        for name, content in files.items():
            # The old digest stays, so that a crash before the file is replaced leaves it ours.
            old = [hash_file(self.folder / name)] if (self.folder / name).exists() else []
            digests = sorted({sha256(content).hexdigest()[:32], *old})
            ledger[name] = {"options": hash_of(self.options), "digests": digests}
        write_atomically(self.folder / LEDGER, json.dumps(ledger, indent=1).encode())
        for name, content in files.items():
            write_atomically(self.folder / name, content)

    def _numbered(self, number: int, rename_file: bool) -> Self:
        if number == 1:
            return self
        if rename_file:
            return replace(
                self, names=[f"{file.stem}-{number}{file.suffix}" for file in map(Path, self.names)]
            )
        return replace(self, folder=self.folder.with_name(f"{self.folder.name}-{number}"))

    def ledger(self) -> dict[str, dict[str, Any]]:
        """A damaged one vouches for nothing."""
        try:
            entries = json.loads((self.folder / LEDGER).read_bytes()).items()
            return {name: {"options": e["options"], "digests": list(e["digests"])} for name, e in entries}
        except (FileNotFoundError, ValueError, AttributeError, KeyError, TypeError):
            return {}
