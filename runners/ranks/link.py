"""Messages between two ranks: a pickle, and apart from it the tensors, joined into a few large ones."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cloudpickle
import torch
import torch.distributed as dist
from torch import Tensor, nn

from refpop.runners.config.own_imports import import_own

# From this size, a tensor that does not learn is worth keeping at the other end.
KEPT_ELEMENTS = 2**16


class Lost(ConnectionError):
    """The process at the other end is gone."""


class Slot(NamedTuple):
    """Stands for a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    on_cpu: bool
    requires_grad: bool | None  # None unless it is a weight
    kept: bool


class Link:
    def __init__(self, peer: int, group: Any) -> None:
        self.peer, self._group = peer, group
        self.reset(torch.device("cpu"), None)

    def reset(self, device: torch.device, device_group: Any) -> None:
        """For a new run. Tensors on a GPU go through `device_group`, and arrive on `device`."""
        self.device, self._device_group = device, device_group
        self._sent: dict[int, tuple[Tensor, int]] = {}  # with their versions
        self._kept: dict[int, Tensor] = {}

    def send(self, message: object, keep: bool = False) -> None:
        """With `keep`, large tables stay at the other end, and are sent again only if they change."""
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(message)
        slots, alike = {}, dict[tuple[torch.dtype, bool], list[Tensor]]()
        for key, tensor in pickler.tensors.items():
            if key in self._sent and self._sent[key][1] == tensor._version:
                continue
            learns = tensor.requires_grad if isinstance(tensor, nn.Parameter) else None
            if kept := key in self._sent or (keep and learns is None and tensor.numel() >= KEPT_ELEMENTS):
                self._sent[key] = tensor, tensor._version
            slots[key] = Slot(tuple(tensor.shape), tensor.dtype, tensor.is_cpu, learns, kept)
            alike.setdefault((tensor.dtype, tensor.is_cpu), []).append(tensor.detach().flatten())
        head = bytearray(pickle.dumps((slots, file.getvalue())))
        self._put(torch.tensor([len(head)]))
        self._put(torch.frombuffer(head, dtype=torch.uint8))
        for tensors in alike.values():
            self._put(torch.cat(tensors))

    def receive(self) -> Any:
        """It is read whole before it is unpickled, so the link outlasts a message that cannot be."""
        size = int(self._get(1, torch.int64))
        slots, body = pickle.loads(self._get(size, torch.uint8).numpy().data)
        alike: dict[tuple[torch.dtype, bool], dict[int, Slot]] = {}
        for key, slot in slots.items():
            alike.setdefault((slot.dtype, slot.on_cpu), {})[key] = slot
        tensors = {}
        for (dtype, on_cpu), each in alike.items():
            sizes = [torch.Size(slot.shape).numel() for slot in each.values()]
            parts = self._get(sum(sizes), dtype, on_cpu).split(sizes)
            for (key, slot), part in zip(each.items(), parts, strict=True):
                own, learns = part.view(slot.shape).clone(), slot.requires_grad
                tensors[key] = own if learns is None else nn.Parameter(own, learns)
                if slot.kept:
                    self._kept[key] = own
        return _Unpickler(body, self._kept | tensors).load()

    def _put(self, tensor: Tensor) -> None:
        if tensor.numel():
            with self._connected():
                group = self._group if tensor.is_cpu else self._device_group
                dist.send(tensor.view(torch.uint8), self.peer, group)

    def _get(self, size: int, dtype: torch.dtype, on_cpu: bool = True) -> Tensor:
        tensor = torch.empty(size, dtype=dtype, device="cpu" if on_cpu else self.device)
        if size:
            with self._connected():
                dist.recv(tensor.view(torch.uint8), self.peer, self._group if on_cpu else self._device_group)
        return tensor

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise Lost(f"rank {self.peer} has stopped; repeat the command with --resume") from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: dict[int, Tensor] = {}

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return None
        self.tensors[id(value)] = value
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, body: bytes, tensors: dict[int, Tensor]) -> None:
        super().__init__(io.BytesIO(body))
        self._tensors = tensors

    def persistent_load(self, key: int) -> Tensor:
        return self._tensors[key]

    def find_class(self, module: str, name: str) -> Any:
        import_own(module)
        return super().find_class(module, name)
