"""The error for anything that the user can put right."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
# How a flag is written in Python. The first rule that fits is used.
_ARGUMENTS = {
    r"(?:refpop \w+ )?--resume --out ([^\s,;]+)": r"resume=True, out='\1'",
    r"(?:refpop \w+ )?--resume": "resume=True",
    r"--trust": "trust=True",
    r"--set data\.KEY=VALUE": "data_keys=",
    r"--set ([\w.*]+)=([^\s,;]+)": r"changes={'\1': \2}",
    r"--set": "changes=",
    r"--device (auto|cpu)": r"device='\1'",
    r"--(out|data|against): ('.*?')(?!\w)": r"\1=\2",
    r"--(out|data|against|cluster|workers|device|distractors|split|sender):": r"\1=...:",
    r"--(out|data|against|cluster|workers|device|distractors|split|sender)": r"\1=",
}
_QUOTED = r"'.*?'"  # the user's own text, which stays as it is
_FLAG = re.compile(rf"(?<![\w/-])(?:{'|'.join([_QUOTED, *_ARGUMENTS])})(?![\w-])")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the likely fix.

    Write it with the command's flags, such as `--out`. In Python it reads with the arguments, such as `out=`.
    """

    def __str__(self) -> str:
        return worded(super().__str__())


def worded(message: str) -> str:
    """A message that names flags, as its reader would type them."""

    def argument(flag: re.Match[str]) -> str:
        fits = (
            found.expand(text) for rule, text in _ARGUMENTS.items() if (found := re.fullmatch(rule, flag[0]))
        )
        return next(fits, flag[0])

    return message if _ON_COMMAND_LINE.get() else _FLAG.sub(argument, message)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Within this, messages keep their flags."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Offer the choice nearest to a mistyped word, or else list them."""
    known = sorted(choices)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(known)}"
