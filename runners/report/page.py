"""`refpop report`: one page that needs no other file."""

import base64
import io
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from refpop.common.spacing import evenly_spaced
from refpop.datasets.imageset import ImageSet
from refpop.metrics import language_similarity
from refpop.populations.games.discrimination import Discrimination
from refpop.populations.language import Corpus
from refpop.runners.evaluate import cross_play_figure, evaluate, similarity_figure
from refpop.runners.report.corpora import Recorder, mean_scores
from refpop.runners.report.curve_figures import learning_curves
from refpop.runners.report.exemplars import Exemplars
from refpop.runners.report.figures import as_file
from refpop.runners.report.text import printable
from refpop.runners.saved import Run
from refpop.runners.store.folder import read_history

PAGE = "report.html"
THUMBNAIL, QUALITY = 80, 72
# These bound the page's size, whatever the population.
MOST_DICTIONARIES, ENTRIES, IMAGES_PER_ENTRY = 64, 8, 6
MOST_ENCODERS, CONCEPTS, PROTOTYPES, TOP_IMAGES = 8, 10, 40, 4
GAMES, MOST_CANDIDATES, HINTS = 6, 6, 5
CONTROLS = {
    "shuffled_messages": "Each receiver hears another game's message. This should be chance.",
    "blank_messages": "Every message is all zeros. This should be chance.",
    "untrained_agents": "Senders and receivers as they began. This should be near chance.",
    "noise_images": "Games about images of noise. Above chance, the agents share low-level features.",
    "same_class_distractors": "All candidates share a class. Above chance, messages say more than that.",
    "class_naming": "What naming the target's class without fail would win.",
}


@dataclass
class Album:
    """Each thumbnail is in the page once, and is shown by its number."""

    images: ImageSet
    numbers: dict[str, int] = field(default_factory=dict)
    _of_image: dict[int, int] = field(default_factory=dict)

    def add(self, picture: Image.Image) -> int:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=QUALITY)
        return self.numbers.setdefault(base64.b64encode(file.getvalue()).decode(), len(self.numbers))

    def show(self, image: int) -> dict[str, Any]:
        images = self.images
        if image not in self._of_image:
            self._of_image[image] = self.add(images.pictures[image].open(THUMBNAIL))
        return {"number": self._of_image[image], "title": images.pictures[image].name}


def report(run: Run, out: Path | None = None) -> Path:
    """`out` is the page, or its folder. Returns the page."""
    if out and out.suffix.lower() not in (".html", ".htm"):
        out /= PAGE
    outputs = run.outputs(out and out.parent, run.folder.path, [out.name if out else PAGE], "report")
    evaluation, encoders = evaluate(run), run.encoders
    agents, recorder, album = run.trained(run.survivors), Recorder(encoders, "test"), Album(run.images)
    language = run.results["language"]
    senders = [agent for agent in agents if agent.speaker and not agent.channel.continuous]
    corpora = {agent.name: recorder.corpus(agent) for agent in evenly_spaced(senders, MOST_DICTIONARIES)}
    baselines = dict(mean_scores(language, "baseline"))
    seeing = [(agent, found) for agent in agents if (found := Exemplars(encoders[agent.number])).count]
    environment = Environment(
        loader=PackageLoader("refpop.runners.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["figure"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.finalize = _as_text
    page = environment.get_template("report.html").render(
        name=run.folder.path.name,
        results=run.results,
        evaluation=evaluation,
        controls={
            name: CONTROLS.get(name, "The game's own control.")
            for name, value in evaluation["controls"].items()
            if value is not None
        },
        cross_play=_embedded(cross_play_figure(evaluation)),
        similarity=_embedded(similarity_figure(evaluation)),
        curves=_curves(run),
        metrics=[(name, value, baselines.get(name)) for name, value in mean_scores(language)],
        language=language,
        dictionaries={name: _dictionary(corpus, recorder, album) for name, corpus in corpora.items()},
        senders=len(senders),
        concepts={
            agent.name: _concepts(found, album) for agent, found in evenly_spaced(seeing, MOST_ENCODERS)
        },
        games=_games(list(corpora.items()), recorder, album) if isinstance(run.game, Discrimination) else [],
        config=run.folder.config.read_text(encoding="utf-8"),
        album=album,
        thumbnail=THUMBNAIL,
    )
    outputs.write({outputs.names[0]: page.encode()})
    return outputs.folder / outputs.names[0]


def _as_text(value: Any) -> Any:
    """A file's name may hold bytes that are no letters at all."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def _embedded(figure: Figure, dpi: int = 110) -> str:
    return base64.b64encode(as_file(figure, dpi=dpi)).decode()


def _curves(run: Run) -> str | None:
    lines: dict[str, dict[str, list[dict[int, float]]]] = defaultdict(lambda: defaultdict(lambda: [{}]))
    overall = {"all/accuracy": "training", "all/validation_accuracy": "validation"}
    if len(run.results["test"]["pairs"]) > 1:
        overall["all/validation_worst_pair"] = "worst pair"
    for record in read_history(run.folder):
        for tag, value in record["points"].items():
            if tag in overall:
                lines["The population"][overall[tag]][0][record["step"]] = value
    return _embedded(learning_curves(lines, "accuracy"), dpi=150) if lines else None


def _dictionary(corpus: Corpus, recorder: Recorder, album: Album) -> dict[str, Any]:
    """The most frequent messages or, where messages hardly repeat, the longest openings that do."""
    for length in range(corpus.messages.shape[1], 0, -1):
        said, of_item, counts = np.unique(
            corpus.messages[:, :length], axis=0, return_inverse=True, return_counts=True
        )
        if np.sort(counts)[-ENTRIES:].min() >= 3 or len(said) <= ENTRIES:
            break
    entries = []
    for entry in np.argsort(-counts, kind="stable")[:ENTRIES]:
        images = recorder.rows[of_item.ravel() == entry]
        cut = length < corpus.messages.shape[1] and corpus.channel.lengths(said[entry]) == length
        shown = [album.show(image) for image in evenly_spaced(images.tolist(), IMAGES_PER_ENTRY)]
        entries.append(
            {
                "message": corpus.channel.spell(said[entry]) + " …" * int(cut),
                "count": len(images),
                "images": shown,
            }
        )
    return {"entries": entries, "images": len(corpus.messages)}


def _concepts(exemplars: Exemplars, album: Album) -> dict[str, Any]:
    owners, patches = exemplars.owners(), exemplars.are_patches
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for concept in evenly_spaced(range(exemplars.count), PROTOTYPES if patches else CONCEPTS):
        pictures = (
            [exemplars.source(concept, THUMBNAIL)]
            if patches
            else exemplars.top(concept, THUMBNAIL, TOP_IMAGES)
        )
        label = owners[concept] or f"concept {concept}"
        groups[label] += [
            {"number": album.add(picture), "title": f"concept {concept}"} for picture in pictures
        ]
    return {"patches": patches, "count": exemplars.count, "groups": dict(groups)}


def _games(corpora: list[tuple[str, Corpus]], recorder: Recorder, album: Album) -> list[dict[str, Any]]:
    """The reader knows no language, so each game shows other images that got the most similar messages."""
    rng, rows, games = np.random.default_rng(0), recorder.rows, []
    shown = min(MOST_CANDIDATES, recorder.encoders.config.test_distractors + 1, len(rows))
    for number in range(GAMES if corpora else 0):
        sender, corpus = corpora[number * len(corpora) // GAMES]
        items, target = rng.permutation(len(rows))[:shown], int(rng.integers(shown))
        message = corpus.messages[items[target]]
        spelt = [corpus.channel.spell(each) for each in corpus.messages]
        likeness = [language_similarity([message], [each], corpus.channel.end) for each in corpus.messages]
        hints = [item for item in np.argsort(-np.array(likeness), kind="stable") if item not in items][:HINTS]
        games.append(
            {
                "sender": sender,
                "message": spelt[items[target]],
                "target": target,
                "candidates": [
                    album.show(image) | {"title": "a candidate"} for image in rows[items].tolist()
                ],
                "hints": [album.show(int(rows[item])) | {"title": spelt[item]} for item in hints],
            }
        )
    return games
