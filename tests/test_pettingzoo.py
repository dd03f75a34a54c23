import pettingzoo
import pytest
from pettingzoo.test import api_test

import refpop.envs  # noqa: F401

ID = "refpop/referential-v0"


# Senders and receivers do different things, and a message is several symbols.
@pytest.mark.filterwarnings(
    "error",
    "ignore:The class of (observation|action) spaces is different",
    "ignore:(Observation|Action) space for each agent probably should be",
    "ignore:Agents have different observation space sizes",
    "ignore:Observation is not a NumPy array",
)
def test_api():
    api_test(pettingzoo.make("aec", ID, rounds=3), num_cycles=50)
