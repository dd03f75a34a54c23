"""The envs' ids. Each library is told of them when it is imported, so that the rules load without any."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# id -> module, its AEC env and its Parallel env
PETTINGZOO = {
    "refpop/referential-v0": ("referential.multi_agent", "ReferentialEnv", "ParallelReferentialEnv"),
    "refpop/attribute-v0": ("attribute.envs", "AttributeEnv", "ParallelAttributeEnv"),
}
# id -> module, its single env, its vector env and their arguments
GYMNASIUM: dict[str, tuple[str, str, str, dict[str, str]]] = {
    "refpop/Sender-v0": ("referential.solo", "SoloEnv", "SoloVectorEnv", {"role": "sender"}),
    "refpop/Receiver-v0": ("referential.solo", "SoloEnv", "SoloVectorEnv", {"role": "receiver"}),
    "refpop/AttributeSpeaker-v0": ("attribute.envs", "AttributeSpeakerEnv", "AttributeSpeakerVectorEnv", {}),
}


def register_ids() -> None:
    for library, register in (("gymnasium", _tell_gymnasium), ("pettingzoo", _tell_pettingzoo)):
        if module := sys.modules.get(library):
            register(module)
        else:
            sys.meta_path.insert(0, _AfterImport(library, register))


def _tell_pettingzoo(pettingzoo: ModuleType) -> None:
    for name, (module, aec, parallel) in PETTINGZOO.items():
        pettingzoo.register("aec", name, f"refpop.envs.{module}:{aec}")
        pettingzoo.register("parallel", name, f"refpop.envs.{module}:{parallel}")


def _tell_gymnasium(gymnasium: ModuleType) -> None:
    for name, (module, single, vector, arguments) in GYMNASIUM.items():
        entry = f"refpop.envs.{module}:"
        gymnasium.register(name, entry + single, vector_entry_point=entry + vector, kwargs=arguments)


class _AfterImport:
    """An import hook that finds one module as usual, and calls `then` once it has loaded."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) and spec.loader:
                spec.loader = _LoadThen(spec.loader, self._then)
                return spec
        return None


class _LoadThen(Loader):
    def __init__(self, loader: Loader, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)
