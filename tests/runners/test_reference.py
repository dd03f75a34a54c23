from typing import Annotated

import pytest
from helpers import ROOT

from refpop.agents.learners import Reinforce
from refpop.common.errors import InputError
from refpop.common.options import Share
from refpop.runners.config.parts import expand
from refpop.runners.config.reference import pages, reference_of, rewritten


def test_the_manuals_tables_of_keys_are_current():
    for page, tables in pages().items():
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        assert text == rewritten(text, tables), "run make docs"
    assert "### `data.labels`" in pages()["config.md"]
    assert "| `entropy_bonus` | `0.7` |" in pages()["config.md"]


class Mine(Reinforce):
    def __init__(self, depth, loose: int = 0, share: "Annotated[Share, 'How much.']" = 0.5, **options):
        super().__init__(**options)
        self.given = depth, loose, share


def test_a_users_part_has_a_reference_with_the_options_that_it_passes_on():
    rows = reference_of(Mine).splitlines()[2:]
    assert rows[:3] == [
        "| `depth` | required |  |",
        "| `loose` | `0` |  |",
        "| `share` | `0.5` | How much. |",
    ]
    assert rows[3:] == reference_of(Reinforce).splitlines()[2:]


def test_only_annotated_options_are_held_to_their_types():
    keys = {"type": Mine, "depth": [1, {"a": None}], "loose": 0.25, "entropy_bonus": 0.1}
    learner = expand("learner", keys).bound()()
    assert (learner.given, learner.entropy_bonus) == (([1, {"a": None}], 0.25, 0.5), 0.1)
    with pytest.raises(InputError, match="share: should be less than or equal to 1"):
        expand("learner", keys | {"share": 2}).bound()
