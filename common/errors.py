"""The error for anything that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the likely fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Offer the choice nearest to a mistyped word, or else list them."""
    known = sorted(choices)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(known)}"
