"""Rank 0 hands out jobs, and the other ranks do them.

They decide nothing and hold nothing that is not sent again, so there is nothing for ranks to agree on.
"""

import os
import signal
import socket
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from refpop.common.errors import InputError
from refpop.common.hardware import CPU, Hardware
from refpop.runners.interrupts import handle_signals
from refpop.runners.ranks.link import Link, Lost

# A rank waits while another trains an encoder, however long that takes. One that dies is noticed at once.
PATIENCE = timedelta(days=365)
ARRIVAL = timedelta(minutes=5)


@dataclass
class Helper:
    """A rank other than 0, as its jobs see it."""

    link: Link
    hardware: Hardware = CPU
    kept: dict[str, Any] = field(default_factory=dict)  # from one job of a run to the next
    signal: int | None = None  # that rank 0 has yet to hear of


Job = Callable[[Helper], Any]


class Reply(NamedTuple):
    value: Any
    error: Exception | None
    signal: int | None


def join() -> tuple[int, list[Link]]:
    """This process's rank, and its links: from rank 0 to all others, and from those to rank 0."""
    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]:
        # Ranks run what they are sent, so on one machine they do not listen to the network.
        for name in {"lo", "lo0"} & {name for _, name in socket.if_nameindex()}:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    if not dist.is_initialized():
        try:
            dist.init_process_group("gloo", timeout=ARRIVAL)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"the ranks did not all meet ({str(error).splitlines()[0]}); start the run on every rank"
            ) from None
    group, rank = dist.new_group(backend="gloo", timeout=PATIENCE), dist.get_rank()
    return rank, [Link(peer, group) for peer in ([0] if rank else range(1, dist.get_world_size()))]


def serve(link: Link) -> None:
    """Until rank 0 is gone. A request to stop is passed on to it, so that it can save first."""
    helper = Helper(link)
    handle_signals(lambda number, _: setattr(helper, "signal", number))
    with suppress(Lost):
        while True:
            try:
                link.send(Reply(link.receive()(helper), None, helper.signal))
            except Lost:
                raise
            except Exception as error:
                link.send(Reply(None, _plain(error), helper.signal))
            helper.signal = None


class Crew:
    def __init__(self, links: list[Link]) -> None:
        self._links = {link.peer: link for link in links}
        self._busy: list[int] = []

    @property
    def helpers(self) -> list[int]:
        return list(self._links)

    def begin(self, hardware: Hardware) -> None:
        """A new run, on the CPU or on each rank's own GPU."""
        if hardware.device.type not in ("cpu", "cuda") or hardware.device.index:
            raise InputError(
                f"device: ranks cannot share '{hardware.device}'; use --device cpu, or cuda for a GPU each"
            )
        kind, bf16 = hardware.device.type, hardware.bf16
        self.everywhere(lambda helper: _choose(helper, kind, bf16))
        self.hand_out(dict.fromkeys(self.helpers, _connect))
        group = _device_group(hardware)
        self.collect()
        for link in self._links.values():
            link.reset(hardware.device, group)

    def everywhere(self, job: Job) -> dict[int, Any]:
        self.hand_out(dict.fromkeys(self.helpers, job), keep=True)
        return self.collect()

    def hand_out(self, jobs: Mapping[int, Job], keep: bool = False) -> None:
        """By rank. Rank 0 can then do its own share, before it collects."""
        self._replies()  # to the jobs of a run that ended in an error
        for rank, job in jobs.items():
            self._links[rank].send(job, keep)
            self._busy.append(rank)

    def collect(self) -> dict[int, Any]:
        """What the jobs returned. A helper's error, or a signal that it got, is raised here."""
        replies = self._replies()
        if number := max((reply.signal or 0 for reply in replies.values()), default=0):
            signal.raise_signal(number)
        for reply in replies.values():
            if reply.error:
                raise reply.error
        return {rank: reply.value for rank, reply in replies.items()}

    def _replies(self) -> dict[int, Reply]:
        replies = {}
        while self._busy:
            rank = self._busy.pop(0)
            replies[rank] = self._links[rank].receive()
        return replies


def _choose(helper: Helper, kind: str, bf16: bool) -> None:
    hardware, local = CPU, int(os.environ.get("LOCAL_RANK", 0))
    if kind == "cuda":
        if local >= torch.cuda.device_count():
            raise InputError(
                f"device: rank {dist.get_rank()} has no GPU left; start fewer ranks, or use --device cpu"
            )
        torch.cuda.set_device(local)
        hardware = Hardware.choose(f"cuda:{local}")
    helper.hardware, helper.kept = replace(hardware, bf16=bf16), {}


def _connect(helper: Helper) -> None:
    helper.link.reset(helper.hardware.device, _device_group(helper.hardware))


def _device_group(hardware: Hardware) -> Any:
    """Every rank must ask for it."""
    return dist.new_group(backend="nccl", timeout=PATIENCE) if hardware.device.type == "cuda" else None


def _plain(error: Exception) -> Exception:
    """One that can be sent, whatever the first holds."""
    if isinstance(error, InputError):
        return InputError(*map(str, error.args))
    plain = RuntimeError(f"on rank {dist.get_rank()}, {type(error).__name__}: {error}")
    plain.add_note("".join(traceback.format_exception(error)))
    return plain
