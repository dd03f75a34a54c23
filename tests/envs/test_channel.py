import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import one_hot

from refpop.envs.channel import Channel


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_lengths_and_erased_tails(array):
    messages = array([[1, 2, 3], [1, 2, 0], [0, 2, 3], [1, 0, 3]])
    assert Channel(4, 3).lengths(messages).tolist() == [3, 2, 0, 1]
    assert Channel(4, 3).transmit(messages).tolist() == [[1, 2, 3], [1, 2, 0], [0, 0, 0], [1, 0, 0]]
    assert [Channel(4, 3).spell(message) for message in messages] == ["1 2 3", "1 2", "(empty)", "1"]


def test_zero_is_an_ordinary_symbol_at_fixed_length():
    channel, message = Channel(4, 3, variable_length=False), np.array([0, 2, 0])
    assert channel.transmit(message).tolist() == [0, 2, 0]
    assert channel.lengths(message) == 3


@given(st.integers(2, 4), st.integers(1, 4), st.booleans())
def test_capacity_equals_an_enumeration_and_one_hot_agrees(vocab_size, length, variable):
    channel = Channel(vocab_size, length, variable)
    every = torch.tensor(list(itertools.product(range(vocab_size), repeat=length)))
    assert len(channel.transmit(every).unique(dim=0)) == channel.capacity
    received, carried = channel.transmit_one_hot(one_hot(every, vocab_size).float())
    assert torch.equal(received, one_hot(channel.transmit(every), vocab_size).float())
    assert torch.equal(carried.sum(-1).long(), channel.lengths(every))


def test_the_end_symbol_is_heard_but_nothing_after_it():
    channel = Channel(4, 4)
    assert channel.heard(channel.carried(torch.tensor([2, 0, 3, 1]) != 0)).tolist() == [1, 1, 0, 0]
