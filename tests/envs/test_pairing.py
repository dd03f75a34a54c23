from collections import Counter

from hypothesis import assume, given
from hypothesis import strategies as st

from refpop.envs.pairing import round_robin

players = st.sets(st.integers(0, 7), min_size=1).map(sorted)


@given(players, players, st.integers(0, 9))
def test_each_cycle_holds_every_pair_once(senders, receivers, seed):
    legal = Counter((s, r) for s in senders for r in receivers if s != r)
    assume(legal)
    step = 0
    for _ in range(3):
        met = Counter()
        while met.total() < legal.total():
            pairs = round_robin(step, senders, receivers, seed)
            assert 0 < len(pairs) == len({s for s, _ in pairs}) == len({r for _, r in pairs})
            met.update(pairs)
            step += 1
        assert met == legal


def test_seeds_give_different_schedules():
    everyone = range(4)
    schedules = {str([round_robin(step, everyone, everyone, seed) for step in range(9)]) for seed in range(3)}
    assert len(schedules) == 3
