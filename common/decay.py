"""The one way in which learning rates fall."""


def decayed(step: int, steps: int) -> float:
    """The share of the peak rate: all of it for half the steps, then falling linearly to zero."""
    return min(1, 2 * (1 - step / steps))
