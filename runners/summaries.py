"""The closing tables. Users' names go through `Text`, so they are never read as markup."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from rich.table import Table
from rich.text import Text

from refpop.runners.terminal import Terminal

MAX_TABLE_AGENTS = 10


def summarise_population(results: dict[str, Any], terminal: Terminal) -> None:
    encoders, test = results["encoders"], results["test"]
    # A large population is shown by kind of encoder.
    crowded = len(encoders) > MAX_TABLE_AGENTS
    label = {name: report["type"] if crowded else name for name, report in encoders.items()}
    kinds, cells = defaultdict(list), defaultdict(list)
    for name, report in encoders.items():
        kinds[label[name]].append(report)
    for pair in test["pairs"]:
        cells[label[pair["sender"]], label[pair["receiver"]]].append(pair["accuracy"])

    table = Table("agent", "encoder", "classifies", "concept AUC", title="Encoders, on held-out images")
    for name, reports in kinds.items():
        figures = (_mean([report[key] for report in reports]) for key in ("accuracy", "concept_auc"))
        table.add_row(Text(name), reports[0]["type"], *figures)
    terminal.console.print(table)

    senders, receivers = ([name for name in kinds if any(pair[i] == name for pair in cells)] for i in (0, 1))
    table = Table("sender \\ receiver", title=f"Test accuracy at step {results['best_step']}")
    for receiver in receivers:
        table.add_column(Text(receiver), justify="right", overflow="fold")
    for sender in senders:
        table.add_row(Text(sender), *(_mean(cells.get((sender, receiver), [])) for receiver in receivers))
    terminal.console.print(table)
    for name, model in list(test["listener_models"].items())[:MAX_TABLE_AGENTS]:
        (_, first), *_, (games, last) = model["accuracy_by_games"].items()
        terminal.say(
            f"{name} models its listeners: {first:.3f} at first, {last:.3f} after {games} games, "
            f"{_mean([model['swapped_embedding']])} with another partner's embedding"
        )
    worst = min(pair["accuracy"] for pair in test["pairs"])
    terminal.say(
        f"Mean {test['accuracy']:.3f}, worst pair {worst:.3f}, "
        f"shuffled messages {test['controls']['shuffled_messages']:.3f}, chance {results['chance']:.3f}"
    )


def summarise_listeners(results: dict[str, Any], terminal: Terminal) -> None:
    policies = results["policies"]
    marks = next(iter(policies.values()))["reward"]
    table = Table("policy", *marks, "VI/random", title="Test reward by practice games", padding=(0, 0, 0, 1))
    for name, scored in policies.items():
        clustering = "-" if scored["vi"] is None else f"{scored['vi']:.1f}/{scored['vi_random']:.1f}"
        table.add_row(name, *(f"{reward:.3f}" for reward in scored["reward"].values()), clustering)
    terminal.console.print(table)


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):.3f}" if known else "-"
