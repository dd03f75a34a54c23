"""A run's results, curves and messages as pandas DataFrames. pandas is imported when one is asked for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import SPLITS
from refpop.runners.store.folder import RunFolder, read_history

if TYPE_CHECKING:
    from pandas import DataFrame

    from refpop.runners.saved import Run


def frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> "DataFrame":
    """`columns` are there even with no rows."""
    import pandas as pd

    listed = [dict(row) for row in rows]
    return pd.DataFrame(listed) if listed else pd.DataFrame(columns=list(columns))


def curve_rows(folder: RunFolder) -> list[dict[str, Any]]:
    by_step: dict[int, dict[str, Any]] = {}
    for record in read_history(folder):
        by_step.setdefault(record["step"], {"step": record["step"]}).update(record["points"])
    return list(by_step.values())


def pair_rows(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        pair | {f"{role}_encoder": results["encoders"][pair[role]]["type"] for role in ("sender", "receiver")}
        for pair in results["test"]["pairs"]
    ]


def check_split(split: str, choices: Sequence[str] = SPLITS) -> None:
    if split not in choices:
        raise InputError(f"split: '{split}' is unknown; {suggest(split, choices)}")


class RunFrames:
    """The DataFrames of a `Run`."""

    def pairs(self) -> "DataFrame":
        """A row for each sender and receiver, with their test `accuracy`."""
        return frame(pair_rows(cast("Run", self).results))

    def language(self) -> "DataFrame":
        """A row for each `sender` and `metric`, with its `value` and `baseline`, or why it is `undefined`."""
        senders = (cast("Run", self).results["language"] or {}).get("senders", {})
        rows = (
            {"sender": sender, "metric": metric, "undefined": scored.get("undefined")}
            | {key: float("nan") if scored.get(key) is None else scored[key] for key in ("value", "baseline")}
            for sender, metrics in senders.items()
            for metric, scored in metrics.items()
        )
        columns = ["sender", "metric", "value", "baseline", "undefined"]
        return frame(rows, columns)[columns]

    def curves(self) -> "DataFrame":
        """A row for each logged `step`, and a column for each TensorBoard tag."""
        return frame(curve_rows(cast("Run", self).folder), ["step"])

    def messages(self, split: str = "test") -> "DataFrame":
        """A row for each sender and image of the split, or of `all`. A `message` is a tuple of symbols."""
        return frame(message_rows(cast("Run", self), split))


def message_rows(run: "Run", split: str) -> list[dict[str, Any]]:
    check_split(split, [*SPLITS, "all"])
    if run.config.game.continuous:
        raise InputError("this run's channel is continuous, so it has no symbols to list")
    images, rows = run.images, []
    senders = run.trained([n for n in run.survivors if run.names[n] in run.config.players("sender")])
    for agent in senders:
        for name in SPLITS if split == "all" else [split]:
            if not len(shown := images.splits[name]):
                continue
            messages = agent.describe(shown)
            lengths = agent.channel.lengths(messages).tolist()
            for item, message, length in zip(shown.tolist(), messages.tolist(), lengths, strict=True):
                row = {"sender": agent.name, "item": item, "image": images.pictures[item].name}
                row |= {"class": images.class_names[images.labels[item]], "split": name}
                rows.append(row | {"message": tuple(message[:length]), "length": length})
    return rows
