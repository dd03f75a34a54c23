"""When an env starts its random numbers afresh."""

import os
import secrets

# Pickling or deep-copying a bare object makes another, and so does a fork, below.
_original = object()


def _after_fork() -> None:
    global _original
    _original = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Seeding:
    """A copy of a seeded env plays on as the original does. A copy of an unseeded one draws its own games."""

    def __init__(self) -> None:
        self._seeded = False
        self._drawn_by: object = None

    def at_reset(self, seed: int | None) -> int | None:
        """The seed that the next episode starts from, or None to play on."""
        if seed is not None:
            self._seeded = True
        elif not self._seeded and self._drawn_by is not _original:
            self._drawn_by = _original
            return secrets.randbits(63)
        return seed
