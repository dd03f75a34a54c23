"""The closing tables. Users' names go through `Text`, so they are never read as markup."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rich.table import Table
from rich.text import Text

from refpop.runners.report.terminal import Terminal
from refpop.runners.report.text import printable
from refpop.runners.study import tables as study_tables

MAX_TABLE_AGENTS = 10


def summarise_population(results: dict[str, Any], terminal: Terminal) -> None:
    encoders, test = results["encoders"], results["test"]
    # A large population is shown by kind of encoder.
    crowded = len(encoders) > MAX_TABLE_AGENTS
    label = {name: report["type"] if crowded else name for name, report in encoders.items()}
    kinds = defaultdict(list)
    for name, report in encoders.items():
        kinds[label[name]].append(report)
    if results["classes"] != "given":
        terminal.say(f"The images have no labels. Their classes are {results['classes']}")

    table = Table("agent", "encoder", "classifies", "concept AUC", title="Encoders, on held-out images")
    for name, reports in kinds.items():
        figures = (_mean([report[key] for report in reports]) for key in ("accuracy", "concept_auc"))
        table.add_row(Text(printable(name)), Text(printable(reports[0]["type"])), *figures)
    terminal.console.print(table)

    _print_pairs(test["pairs"], label, f"Test accuracy at step {results['best_step']}", terminal)
    for name, model in list(test["listener_models"].items())[:MAX_TABLE_AGENTS]:
        (_, first), *_, (games, last) = model["accuracy_by_games"].items()
        terminal.say(
            f"{name} models its listeners: {first:.3f} at first, {last:.3f} after {games} games, "
            f"{_mean([model['swapped_embedding']])} with another partner's embedding"
        )
    _name_unconnected(test, terminal)
    for name, value in test.get("readings", {}).items():
        terminal.say(f"{name}: {value:.3f}")
    worst = min(pair["accuracy"] for pair in test["pairs"])
    terminal.say(
        f"Mean {test['accuracy']:.3f}, worst pair {worst:.3f}, "
        f"shuffled messages {test['controls']['shuffled_messages']:.3f}, chance {results['chance']:.3f}"
    )


def _name_unconnected(scored: dict[str, Any], terminal: Terminal) -> None:
    if pairs := scored.get("unconnected_pairs"):
        named = ", ".join(f"{sender} to {receiver}" for sender, receiver in pairs[:MAX_TABLE_AGENTS])
        more = f" and {len(pairs) - MAX_TABLE_AGENTS} more" * (len(pairs) > MAX_TABLE_AGENTS)
        terminal.say(
            f"No chain of games joins {named}{more}. They can share no code, so expect chance of them"
        )


def _print_pairs(pairs: list[dict[str, Any]], label: dict[str, str], title: str, terminal: Terminal) -> None:
    """Agents that share a label share a row and a column."""
    cells = defaultdict(list)
    for pair in pairs:
        cells[label[pair["sender"]], label[pair["receiver"]]].append(pair)
    never_met = {key for key, group in cells.items() if not any(pair["trained_together"] for pair in group)}
    senders, receivers = (
        [n for n in dict.fromkeys(label.values()) if any(key[i] == n for key in cells)] for i in (0, 1)
    )
    table = Table("sender \\ receiver", title=title, caption="* never met" if never_met else None)
    for receiver in receivers:
        table.add_column(Text(receiver), justify="right", overflow="fold")
    for sender in senders:
        keys = [(sender, receiver) for receiver in receivers]
        figures = (
            "*" * (key in never_met) + _mean([pair["accuracy"] for pair in cells.get(key, [])])
            for key in keys
        )
        table.add_row(Text(sender), *figures)
    terminal.console.print(table)


def summarise_evaluation(results: dict[str, Any], terminal: Terminal) -> None:
    if results["left_out_as_seen"]:
        terminal.say(
            f"Left out {results['left_out_as_seen']} images that a run trained or validated on, or copies"
        )
    if len(results["agents"]) <= MAX_TABLE_AGENTS:
        title = f"Accuracy on {results['images']} images"
        _print_pairs(results["pairs"], {name: name for name in results["agents"]}, title, terminal)
    table = Table("sender", "receiver", "all", "trained together", "never met", title="By encoder")
    for group in results["by_encoder"]:
        figures = (_mean([group[f"{key}accuracy"]]) for key in ("", "trained_together_", "never_met_"))
        table.add_row(Text(group["sender"]), Text(group["receiver"]), *figures)
    terminal.console.print(table)
    table = Table("control", "accuracy")
    for name, accuracy in results["controls"].items():
        if accuracy is not None:
            table.add_row(name, f"{accuracy:.3f}")
    terminal.console.print(table)
    _name_unconnected(results, terminal)
    terminal.say(f"Mean {results['accuracy']:.3f}, chance {results['chance']:.3f}")
    if results["seen_but_not_compared"]:
        terminal.say(
            f"These images may not all be unseen: {results['seen_but_not_compared']} that a run saw are out "
            "of reach, so their copies were not looked for. Say where the run's images are with --trained-on"
        )


def summarise_newcomer(results: dict[str, Any], terminal: Terminal) -> None:
    backbone = f" on {results['backbone']}" if results["backbone"] else ""
    terminal.say(f"A new {results['role']}, with a {results['encoder']} encoder{backbone}")
    table = Table("learning", "test accuracy", f"steps to {results['threshold']:.3f}")
    for name in ("with_population", "from_scratch"):
        steps = results[name]["steps_to_threshold"]
        table.add_row(
            name.replace("_", " "),
            f"{results[name]['test_accuracy']:.3f}",
            f"over {results['steps']}" if steps is None else str(steps),
        )
    terminal.console.print(table)


def summarise_study(tables: Sequence[study_tables.Table], terminal: Terminal) -> None:
    for made in tables:
        table = Table(title=Text(printable(made.caption)))
        for index, name in enumerate(made.header):
            table.add_column(Text(printable(name)), justify="right" if index else "left", overflow="fold")
        for row in made.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        terminal.console.print(table)


def summarise_listeners(results: dict[str, Any], terminal: Terminal) -> None:
    policies = results["policies"]
    marks = next(iter(policies.values()))["reward"]
    table = Table("policy", *marks, "VI/random", title="Test reward by practice games", padding=(0, 0, 0, 1))
    for name, scored in policies.items():
        clustering = "-" if scored["vi"] is None else f"{scored['vi']:.1f}/{scored['vi_random']:.1f}"
        table.add_row(name, *(f"{reward:.3f}" for reward in scored["reward"].values()), clustering)
    terminal.console.print(table)
    if validated := {
        name: scored["validation"] for name, scored in policies.items() if scored.get("validation")
    }:
        table = Table("policy", *marks, title="Validation reward, to tune on", padding=(0, 0, 0, 1))
        for name, scored in validated.items():
            table.add_row(name, *(f"{reward:.3f}" for reward in scored["reward"].values()))
        terminal.console.print(table)


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):.3f}" if known else "-"
