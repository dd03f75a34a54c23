"""A study's metrics: which names a run can yield, and their values in a finished one."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from refpop.common.errors import InputError, suggest
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.own_parts import short_name
from refpop.runners.config.schema import Config
from refpop.runners.store.folder import RunFolder, read_json

OF_THE_GAME = (
    *("test_accuracy", "chance", "validation_accuracy", "worst_pair_accuracy", "trained_together_accuracy"),
    *("never_met_accuracy", "shuffled_messages_accuracy", "class_naming_accuracy"),
    *("unconnected_pairs", "best_step"),
)
WITH_BASELINES = (
    *("topsim", "topsim_shared", "dissim", "posdis", "bosdis", "class_information", "vocabulary_area"),
    "language_similarity",
)
OF_MESSAGES = ("message_entropy", "message_length", "distinct_messages")
OF_ENCODERS = ("accuracy", "concept_auc", "distinct_prototypes")
SPLITS = ("validation", "test")
# Where `results.json` holds a null, and no reason.
WHY_NULL = {
    "never_met_accuracy": "every pair trained together",
    "unconnected_pairs": "a chain of games joins every pair",
    "encoder_accuracy": "no encoder classifies these data",
    "encoder_concept_auc": "no encoder has concepts",
    "encoder_distinct_prototypes": "no encoder has prototypes",
}


def check_metrics(
    metrics: Sequence[str], configs: Sequence[Config | ListenersConfig], newcomers: Sequence[str]
) -> None:
    """Refuse a name that none of these runs can yield. Other games name their own readings and controls."""
    known = {name for config in configs for name in metric_names(config, newcomers)}
    other_games = any(isinstance(each, Config) and each.game.type != "discrimination" for each in configs)
    for name in metrics:
        if name not in known and not (
            other_games and (name.startswith("test_") or name.endswith("_accuracy"))
        ):
            raise InputError(f"metrics: there is no metric '{name}'; {suggest(name, known)}")


def metric_names(config: Config | ListenersConfig, newcomers: Sequence[str] = ()) -> Iterator[str]:
    if isinstance(config, ListenersConfig):
        marks = ["", *(f"_{games}" for games in config.evaluation.practice_games)]
        rewards = [f"{split}_reward{mark}" for split in SPLITS for mark in marks]
        for prefix in ("", *(f"{policy}_" for policy in config.policies)):
            yield from (prefix + name for name in (*rewards, "vi", "vi_random"))
        yield from ("chance", "speaker_perception_error", "listener_perception_error")
        return
    yield from (
        *OF_THE_GAME,
        *WITH_BASELINES,
        *OF_MESSAGES,
        *(short_name(part.type) for part in config.metrics),
    )
    yield from (f"{name}_baseline" for name in WITH_BASELINES)
    yield from (f"encoder_{name}" for name in OF_ENCODERS)
    for label in newcomers:
        for prefix in ("newcomer", "scratch"):
            yield from (f"{prefix}_{label}_{name}" for name in ("accuracy", "steps", "reached"))


def figures_of(folder: RunFolder, newcomers: Mapping[str, Path]) -> dict[str, float]:
    """By metric, without those that are undefined for this run. `newcomers` are their results, by name."""
    results = read_json(folder.results)
    figures = _of_listeners(results) if "policies" in results else _of_population(results)
    for label, file in newcomers.items():
        joined = read_json(file)
        for prefix, learned in (("newcomer", joined["with_population"]), ("scratch", joined["from_scratch"])):
            figures[f"{prefix}_{label}_accuracy"] = learned["test_accuracy"]
            figures[f"{prefix}_{label}_steps"] = learned["steps_to_threshold"]
            figures[f"{prefix}_{label}_reached"] = int(learned["steps_to_threshold"] is not None)
    return {name: value for name, value in figures.items() if value is not None}


def why_undefined(folder: RunFolder, metric: str) -> str:
    """For a metric that `figures_of` leaves out."""
    results, name = read_json(folder.results), metric.removesuffix("_baseline")
    if "policies" in results:
        if "validation_" in metric and not any(each["validation"] for each in results["policies"].values()):
            return "there are fewer than two validation images"
        return "the policy has no embedding" if metric.endswith(("vi", "vi_random")) else "the run has none"
    if language := results["language"]:
        scored = [*(each.get(name, {}) for each in language["senders"].values())]
        scored += [language["similarity"]] * (name == "language_similarity")
        if reasons := dict.fromkeys(each["undefined"] for each in scored if each.get("undefined")):
            return ", and ".join(reasons)
    elif name in (*WITH_BASELINES, *OF_MESSAGES):
        return "a continuous channel has no symbols"
    if metric.endswith("_steps"):
        return "the threshold was never reached"
    return WHY_NULL.get(metric, "the game gives no such reading or control")


def _of_population(results: dict[str, Any]) -> dict[str, Any]:
    from refpop.runners.report.corpora import mean_scores  # it imports torch

    test, language = results["test"], results["language"]
    figures = {
        "test_accuracy": test["accuracy"],
        "chance": results["chance"],
        "validation_accuracy": results["validation"]["accuracy"],
        "worst_pair_accuracy": min(pair["accuracy"] for pair in test["pairs"]),
        "trained_together_accuracy": test["trained_together_accuracy"],
        "never_met_accuracy": test["never_met_accuracy"],
        **{f"{name}_accuracy": accuracy for name, accuracy in test["controls"].items()},
        **{f"test_{name}": value for name, value in test.get("readings", {}).items()},
        "unconnected_pairs": len(test.get("unconnected_pairs", ())) or None,
        "best_step": results["best_step"],
        **dict(mean_scores(language)),
        **{f"{name}_baseline": value for name, value in mean_scores(language, "baseline")},
    }
    for key in OF_ENCODERS:
        if known := [report[key] for report in results["encoders"].values() if report.get(key) is not None]:
            figures[f"encoder_{key}"] = fmean(known)
    return figures


def _of_listeners(results: dict[str, Any]) -> dict[str, Any]:
    """A name without a policy is the first policy's, and one without practice games is after the most."""
    policies, figures = results["policies"], {"chance": 0.0}
    first = next(iter(policies.values()))
    for prefix, scored in {"": first, **{f"{policy}_": each for policy, each in policies.items()}}.items():
        for split, rewards in rewards_by_split(scored).items():
            figures[f"{prefix}{split}_reward"] = rewards["reward"][max(rewards["reward"], key=int)]
            figures |= {f"{prefix}{split}_reward_{games}": mean for games, mean in rewards["reward"].items()}
        figures |= {prefix + key: scored[key] for key in ("vi", "vi_random")}
    errors = {
        f"{role}_perception_error": e["mean_absolute_error"] for role, e in results["perception"].items()
    }
    return figures | errors


def rewards_by_split(scored: dict[str, Any]) -> dict[str, Any]:
    """One policy's `reward` and `interval`, for each split that it was scored on."""
    return {
        split: each for split, each in zip(SPLITS, (scored.get("validation"), scored), strict=True) if each
    }
