import pytest

from refpop.common.errors import InputError, naming_flags


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--out: 'a --out b' is full; add --resume", "out='a --out b' is full; add resume=True"),
        ("the run's --out: it's busy; use --data", "the run's out=...: it's busy; use data="),
        (
            "make it again with --resume --out runs/a--data",
            "make it again with resume=True, out='runs/a--data'",
        ),
        ("continue it with refpop train --resume", "continue it with resume=True"),
        ("pass --set vision.weights=PATH", "pass changes={'vision.weights': PATH}"),
        ("no file '--data'; use --device cpu", "no file '--data'; use device='cpu'"),
        ("your part said --outer and --other", "your part said --outer and --other"),
    ],
)
def test_one_message_names_flags_or_arguments(flags, arguments):
    assert str(InputError(flags)) == str(InputError(arguments)) == arguments
    with naming_flags():
        assert str(InputError(flags)) == flags
