"""What earlier releases saved, as this one reads it. The files themselves are left as they are."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT = 2
# A format 1 config that is given again to resume its run still means what it meant.
REDEFINED_SINCE_FORMAT_1 = ("game.distractors", "evaluation.distractors", "evaluation.practice_images")


def format_of(folder: Path) -> int | None:
    with suppress(OSError, ValueError, AttributeError):
        number: int | None = json.loads((folder / "run.json").read_bytes()).get("format")
        return number
    return None


def migrated_config(tree: dict[str, Any], file: Path) -> dict[str, Any]:
    """In format 1, `game.distractors` set the test, and `train.rank_among` what was trained on."""
    sections = [tree.get(name) for name in ("game", "train", "evaluation")]
    game, train, evaluation = (dict(keys) if isinstance(keys, dict) else {} for keys in sections)
    if "rank_among" not in train or file.name != "config.yaml" or format_of(file.parent) != 1:
        return tree
    evaluation |= {"distractors": game.get("distractors"), "practice_images": "scored"}
    if train.pop("rank_among") == "batch" and game.get("sampling") == "uniform":
        game["distractors"] = "batch"
    if train.get("epochs"):
        train["steps"] = None
    return tree | {"game": game, "train": train, "evaluation": evaluation}
