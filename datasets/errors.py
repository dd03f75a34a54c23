"""What is said when data can be read in more than one way."""

from collections.abc import Iterable

from refpop.common.errors import InputError


class AmbiguousLayoutError(InputError):
    """The data can be read in several ways, and `key` chooses one."""

    def __init__(self, doubt: str, key: str, example: str) -> None:
        super().__init__(doubt, key, example)
        self.key = key

    def __str__(self) -> str:
        return "data: {}; settle it with {}, as in {}".format(*self.args)


def listed(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    every = [str(name) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")
