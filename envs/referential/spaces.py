"""The referential game's Gymnasium spaces."""

from gymnasium import spaces

from refpop.envs.adapters.protocols import Spaces
from refpop.envs.referential.game import ReferentialGame


def spaces_of(game: ReferentialGame, role: str) -> Spaces:
    observer = game.observers[role]
    shape, dtype = observer.table.shape[1:], observer.table.dtype.type
    message = spaces.MultiDiscrete([game.channel.vocab_size] * game.channel.max_length)
    if role == "sender":
        return Spaces(spaces.Box(observer.low, observer.high, shape, dtype), message)
    candidates = spaces.Box(observer.low, observer.high, (game.candidates, *shape), dtype)
    return Spaces(spaces.Dict(message=message, candidates=candidates), spaces.Discrete(game.candidates))
