"""The training step: our real trainer, with its dealing, optimiser and logging."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from timing import Figures, compare, interleave
from with_egg import EMBEDDING, PAPER, SMALL, EggPair, Size

from refpop.agents.perception import Table
from refpop.common.hardware import Hardware
from refpop.datasets.imageset import ImageSet
from refpop.datasets.views import Views
from refpop.runners.config.assembly import make_agent, make_exam, make_game, make_trainer
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.reading import dump_config, validate
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import Config
from refpop.runners.report.board import Board
from refpop.runners.report.curves import points
from refpop.runners.store.folder import RunFolder

IMAGES, NEVER = 3000, 10**9
# One logged step falls in each timed run of calls.
CALLS = 10
# Two of our defaults that EGG has no counterpart for are switched off.
SAME_WORK = {"feature_noise": 0}


@contextmanager
def our_step(
    size: Size, learner: str, pairs: int, hardware: Hardware, distractors: int = 5
) -> Iterator[Callable[[], None]]:
    """One pair, or `pairs` agents that each play both roles."""
    cell = {"hidden": size.hidden}
    agent = {"learner": learner, "sender": cell, "receiver": cell}
    couple = [{**agent, "name": role, "roles": role} for role in ("sender", "receiver")]
    config = validate(
        Config,
        {
            "game": {"vocab_size": size.vocab, "max_length": size.length, "distractors": distractors},
            "train": {"steps": NEVER, "batch_size": size.batch, **SAME_WORK, "learning_rate": 1e-3},
            "agents": couple if pairs == 1 else [{**agent, "count": pairs}],
        },
    )
    everything = np.arange(IMAGES)
    images = ImageSet(
        [None] * IMAGES, everything % 10, [], dict.fromkeys(("train", "val"), everything), everything
    )
    game = make_game(Encoders(config, Views(images, 1), hardware))
    agents = [make_agent(config, n, Table(random_table(size, hardware))) for n in config.numbers.values()]
    trainer = make_trainer(config, agents, game, make_schedule(config, NEVER), hardware)
    events = trainer.run(make_exam(config, game, "val"), config.train.log_every, NEVER)
    with tempfile.TemporaryDirectory() as path:
        folder = RunFolder(Path(path))
        folder.config.write_text(dump_config(config))
        with closing(Board(folder, [agent.name for agent in agents], 0, 0)) as board:

            def step() -> None:
                event = next(events)
                if event.readings:
                    board.log(event.steps_done, points(event, agents, trainer.schedule), event.validation)

            yield step


def random_table(size: Size, hardware: Hardware) -> torch.Tensor:
    return torch.randn(IMAGES, size.features, device=hardware.device)


def step_beside_egg(egg: ModuleType | None, size: Size, learner: str, pairs: int) -> Figures:
    hardware = Hardware.choose()
    with ExitStack() as stack:
        rivals = {"ours": stack.enter_context(our_step(size, learner, pairs, hardware))}
        if hardware.bf16:
            rivals["fp32"] = stack.enter_context(our_step(size, learner, pairs, Hardware(hardware.device)))
        if egg:
            tables = [random_table(size, hardware) for _ in range(max(2, pairs))]
            peers = [EggPair(egg, size, learner, (tables[i], tables[i - 1])) for i in range(pairs)]
            rows = torch.arange(IMAGES, device=hardware.device)
            rivals["peer"] = lambda: [peer.step(rows) for peer in peers]
            rivals["shared_pool"] = lambda: [peer.step(rows, shared_pool=True) for peer in peers]
        seconds = interleave(rivals, rounds=7, calls=CALLS, warm_up=3)
    figures = compare(seconds["ours"], seconds.get("peer"))
    figures["fp32"] = compare(seconds.get("fp32", seconds["ours"]), seconds.get("peer"))
    figures["against_egg_with_shared_pool"] = compare(seconds["ours"], seconds.get("shared_pool"))
    figures["share_of_matmul_rate"] = (
        pairs * matmul_operations(size) / figures["ours"] / matmul_rate(hardware)
    )
    return figures


def matmul_operations(size: Size) -> int:
    """In one pair's step. A product is done again for each of its factors that needs a gradient."""
    projections = 2 * size.features * 3 * size.hidden
    cells = 2 * (EMBEDDING + size.hidden) * 4 * size.hidden
    symbols = (size.hidden + 2 * EMBEDDING) * size.vocab
    return 2 * size.batch * (projections + 3 * size.length * (cells + symbols))


def matmul_rate(hardware: Hardware) -> float:
    """Floating-point operations a second on large square matrices, at best."""
    matrix = torch.randn(2048, 2048, device=hardware.device, dtype=torch.bfloat16 if hardware.bf16 else None)
    return 2 * 2048**3 / min(interleave({"product": lambda: matrix @ matrix}, rounds=5)["product"])


def _alone(size: Size, pairs: int, distractors: int = 5) -> Figures:
    with our_step(size, "gumbel", pairs, Hardware.choose(), distractors) as step:
        seconds = interleave({"ours": step}, rounds=3, calls=CALLS, warm_up=3)["ours"]
    # Linux only. The portable ru_maxrss would include the peak of the parent process.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return {"seconds_per_pair": float(np.median(seconds)) / pairs, "peak_mb": peak}


def population_scaling() -> Figures:
    """Each size runs in a process of its own, so that its peak memory is its own."""
    figures: Figures = {}
    smaller = None
    for agents in (4, 16, 64, 256):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures[agents] = process.submit(_alone, SMALL, agents).result()
        if smaller:
            added = figures[agents]["peak_mb"] - figures[smaller]["peak_mb"]
            figures[agents]["mb_per_added_agent"] = added / (agents - smaller)
        smaller = agents
    return figures


def many_candidates() -> Figures:
    return {"seconds": _alone(PAPER, 1, distractors=1023)["seconds_per_pair"]}


def jobs(egg: ModuleType | None) -> dict[str, Callable[[], Figures]]:
    return {
        "gumbel_step": partial(step_beside_egg, egg, PAPER, "gumbel", 1),
        "reinforce_step": partial(step_beside_egg, egg, PAPER, "reinforce", 1),
        "population_step": partial(step_beside_egg, egg, SMALL, "gumbel", 16),
        "population_scaling": population_scaling,
        "step_with_1024_candidates": many_candidates,
    }
