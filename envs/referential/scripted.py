"""The partner that an env has unless it is given another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.datasets.imageset import ImageSet, Indices
from refpop.envs.channel import Channel
from refpop.envs.partners import Partner


def scripted_code(images: ImageSet, channel: Channel) -> Indices:
    """[N, L]: a message for each image, spelling out its attributes in order or, lacking those, its class.

    Each value is a number written with the symbols from 1 up. What does not fit in the message is dropped.
    """
    factors = [images.labels] if images.factors is None else images.factors.T
    base, digits = channel.vocab_size - 1, []
    for values in factors:
        for _ in range(channel.max_length):
            values, digit = np.divmod(values, base)
            digits.append(digit + 1)
            if not values.any():
                break
    code = np.stack(digits[: channel.max_length], axis=1)
    return np.pad(code, ((0, 0), (0, channel.max_length - code.shape[1])))


def scripted_partner(role: str, images: ImageSet, channel: Channel) -> Partner:
    """As sender it says the target's code. As receiver it picks the code that shares most symbols."""
    return Partner(_recite if role == "sender" else _best_match, scripted_code(images, channel), role=role)


def _recite(codes: NDArray[np.float32]) -> Indices:
    return codes.astype(np.int64)


def _best_match(observations: Mapping[str, NDArray[Any]]) -> Indices:
    same = observations["candidates"] == observations["message"].astype(np.float32)[:, None]
    return np.asarray(np.einsum("bcl->bc", same.view(np.uint8)).argmax(1))
