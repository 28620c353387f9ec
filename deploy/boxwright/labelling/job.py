"""One run of `boxwright label`."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from boxwright import load
from boxwright.batch.inputs import Input
from boxwright.drift.reference import DIGEST_BYTES, MAX_LABELLED, read_reference
from boxwright.errors import BoxwrightError
from boxwright.inference import SizedPrediction
from boxwright.labelling.formats import BOXES_ONLY, FORMATS, Files
from boxwright.labelling.prelabels import Prelabel, Prelabels, flat_names
from boxwright.labelling.selection import Candidate, describe, select
from boxwright.metadata import ModelInfo
from boxwright.parallel import map_in_threads
from boxwright.progress import counted, say, track
from boxwright.results import Interpreter, Result, Scores, choose_thresholds
from boxwright.survey import Survey, list_inputs

NOTICE = "README.md"


def run_label(
    model: Path,
    inputs: Sequence[str],
    out: Path,
    format_name: str,
    *,
    top: int | None = None,
    skip: Sequence[str] = (),
    score: Scores = None,
    device: str = "auto",
) -> int:
    """Write the images and their pre-labels to `out`. Returns how many could not be read."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BoxwrightError(
            f"{out} is not an empty folder, and may hold labels. Give --out a new folder."
        )
    predictor = load(model, device)
    info = predictor.info
    interpreter = Interpreter(info, score)
    if info.task == "classify" and format_name in BOXES_ONLY:
        format_name = "folders"
    thresholds = choose_thresholds(info)

    def examine(item: Input, sized: SizedPrediction) -> tuple[Input, Result, Candidate | None]:
        result = interpreter.interpret(item.path, sized)
        if not top:
            return item, result, None
        return item, result, describe(item.path, sized.prediction, thresholds, info.value_range)

    items = list_inputs(inputs)
    if top or skip:
        items = _not_labelled(items, _labelled(info, model) if top else frozenset(), skip)
    survey = Survey(predictor)
    rows = survey.run(items, examine)
    if top:
        rows = [rows[i] for i in select([row[2] for row in rows if row[2]], top)]

    names = flat_names((item.name, Path(item.path)) for item, _, _ in rows)
    images = [Prelabel(Path(row[0].path), next(names), row[1]) for row in rows]
    labels = Prelabels(images, info, f"boxwright-{info.model}-{info.id}")
    notice = f"{labels.credit}. Have a person correct these labels before training on them.\n"
    _write(out, chain([(NOTICE, notice)], FORMATS[format_name](labels, out.resolve().name)))
    if top:
        print(*(image.source for image in images), sep="\n")
    form = "a folder a class" if format_name == "folders" else format_name
    say(f"Model-labelled {len(images):,} of {counted(len(items), 'image')}, as {form}, in {out}.")
    return survey.failed


def _labelled(info: ModelInfo, model: Path) -> frozenset[bytes]:
    reference = read_reference(info, model)
    labelled = reference.labelled if reference else frozenset()
    if not 0 < len(labelled) < MAX_LABELLED:
        say(f"{model} does not list all of its labelled images. Name their folder with --skip.")
    return labelled


def _not_labelled(items: list[Input], known: frozenset[bytes], skip: Sequence[str]) -> list[Input]:
    """Leave out files that the model lists or `skip` holds, and all but one of identical files."""
    skipped = set(_digests(list_inputs(skip))) if skip else set()
    fresh: dict[bytes, Input] = {}
    labelled = 0
    for item, digest in zip(items, _digests(items), strict=True):
        if digest in skipped or digest[:DIGEST_BYTES] in known:
            labelled += 1
        else:
            fresh.setdefault(digest, item)
    if not fresh:
        raise BoxwrightError(
            f"No image is left to choose from: {labelled:,} of {len(items):,} are labelled "
            "already. Give new images, or leave out --top and --skip to write them all."
        )
    if labelled:
        say(f"Labelled already: {counted(labelled, 'image')}.")
    if copies := len(items) - labelled - len(fresh):
        say(f"Identical to another input: {counted(copies, 'image')}.")
    return list(fresh.values())


def _digests(items: list[Input]) -> list[bytes]:
    def digest(item: Input) -> bytes:
        try:
            with Path(item.path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:  # like no other file, so it is reported when the model comes to it
            return ascii(item.path).encode()

    return list(track(map_in_threads(digest, items), "Looking for labelled images", len(items)))


def _write(out: Path, files: Files) -> None:
    """All of the files or none, so that the same command can be run again after a failure."""
    tops: set[Path] = set()
    try:
        for name, content in track(files, "Writing", None):
            path = out / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:  # refuses if another run has been here since the check
                tops.add(out / name.partition("/")[0])
                file.write(content.encode() if isinstance(content, str) else content.read_bytes())
    except BaseException:
        for top in tops:
            with suppress(OSError):
                shutil.rmtree(top) if top.is_dir() else top.unlink()
        raise
