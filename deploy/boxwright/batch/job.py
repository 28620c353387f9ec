"""One run of `boxwright predict`, from the arguments to the summary."""

import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from boxwright import __version__
from boxwright.batch.cluster import SharedModel, results_from_cluster
from boxwright.batch.destinations import Stored, Stream, choose_destination, choose_format
from boxwright.batch.finding import Finder
from boxwright.batch.inputs import Input, Inputs
from boxwright.batch.journal import Settings, open_journal
from boxwright.batch.pictures import Pictures
from boxwright.batch.request import Request
from boxwright.batch.work import Result, Work
from boxwright.errors import BoxwrightError
from boxwright.parallel import core_count
from boxwright.predictor import Predictor, model_digest, read_model
from boxwright.progress import counted, say, track
from boxwright.results import Failed, Interpreter

_FAILURES_SHOWN = 10

Compute = Callable[[Iterable[Input]], Iterator[Result]]


@dataclass
class Summary:
    """Counts of images. `resumed` had their result from an earlier, unfinished run."""

    images: int
    resumed: int = 0
    failed: int = 0
    capped: int = 0

    def counting(self, results: Iterable[Result]) -> Iterator[Result]:
        """Pass results on, counting them and naming the first few failures."""
        for result in results:
            self.capped += result.status == "capped"
            self.failed += result.status == "failed"
            shown = result.status == "failed" and self.failed <= _FAILURES_SHOWN
            if shown and isinstance(record := result.record, Failed):
                say(f"{record.image}: {record.error}")
            yield result


def run_job(request: Request) -> Summary:
    """Check all that can be checked, then give every input one record."""
    started = time.monotonic()
    content = read_model(request.model)
    predictor = Predictor(content, "cpu" if request.cluster else request.device, str(request.model))
    format_name = choose_format(request, predictor.info)
    pictures = Pictures(request.draw.resolve()) if request.draw else None
    work = Work(Interpreter(predictor.info, request.score), pictures, str(Path.cwd()))
    finder = Finder(pictures.holds) if pictures else Finder()

    with closing(_find_inputs(request, finder)) as inputs:
        where = choose_destination(request, format_name, predictor.info, inputs)
        if isinstance(where, Stored):
            _protect_inputs(where, inputs, [request.model, request.image_ids, *finder.lists])
        if pictures:
            pictures.prepare(inputs)
        digest = model_digest(content)
        compute = _choose_compute(request, predictor, digest, work)
        summary = Summary(len(inputs))
        if isinstance(where, Stream):
            _stream(where, inputs, compute, summary)
        else:
            draw = ascii(str(pictures.folder)) if pictures else ""
            settings = Settings(digest, str(request.score), draw, __version__)
            _store(where, inputs, compute, summary, settings, request.restart)

    _report(request, summary, predictor.info.max_detections, time.monotonic() - started)
    return summary


def _find_inputs(request: Request, finder: Finder) -> Inputs:
    try:
        inputs = Inputs(request.inputs, finder)
    except sqlite3.OperationalError as error:
        raise BoxwrightError(
            f"Cannot list the images in a scratch file: {error}. Set TMPDIR to a folder with room."
        ) from error
    if kinds := sorted(suffix or "no suffix" for suffix in finder.other_suffixes):
        say(f"Passing over files that are not named as images: {', '.join(kinds[:10])}.")
    if not any(item.stamp for item in inputs):
        inputs.close()
        named = ", ".join(request.inputs[:3]) + ", ..." * (len(request.inputs) > 3)
        raise BoxwrightError(
            f"Found no image at {named}. Give image files on this machine, or their folder."
        )
    return inputs


def _protect_inputs(where: Stored, inputs: Inputs, others: list[Path | None]) -> None:
    for target in filter(Path.exists, where.files):
        if inputs.holds(target) or any(other and target.samefile(other) for other in others):
            raise BoxwrightError(f"{target} is an input of this run. Choose another --out.")


def _choose_compute(request: Request, predictor: Predictor, digest: str, work: Work) -> Compute:
    if request.cluster:
        model = SharedModel(request.model.resolve(), digest, request.device)
        return partial(results_from_cluster, request.cluster, model, work)
    if predictor.device == "cuda":
        say("Running on the GPU, through CUDA.")
    else:
        why = f": {predictor.device_note}" if predictor.device_note else ""
        say(f"Running on the CPU ({counted(core_count(), 'core')}){why}.")
    return partial(work.results, predictor)


def _stream(where: Stream, inputs: Inputs, compute: Compute, summary: Summary) -> None:
    results = summary.counting(compute(inputs))
    # On a terminal the results are their own sign of progress, and would tear a bar apart.
    where.write(results if sys.stdout.isatty() else track(results, "Predicting", len(inputs)))


def _store(
    where: Stored,
    inputs: Inputs,
    compute: Compute,
    summary: Summary,
    settings: Settings,
    restart: bool,
) -> None:
    with open_journal(where.journal, settings, restart) as journal:
        for result in map(journal.result, filter(journal.is_done, inputs)):
            summary.resumed += 1
            summary.capped += result.status == "capped"
        if summary.resumed:
            say(f"Resuming: {summary.resumed:,} of {summary.images:,} images are done.")
        results = summary.counting(compute(item for item in inputs if not journal.is_done(item)))
        try:
            journal.add(track(results, "Predicting", summary.images - summary.resumed))
        except KeyboardInterrupt:
            say("Stopped. The same command goes on from here.")
            raise
        where.write(lambda: map(journal.result, inputs))


def _report(request: Request, summary: Summary, max_detections: int, seconds: float) -> None:
    if summary.capped:
        say(
            f"{counted(summary.capped, 'image')} reached the model's limit of {max_detections} "
            'detections and may hold more ("capped" in JSON Lines). Export it with a higher limit.'
        )
    rate = (summary.images - summary.resumed) / seconds
    place = f" Results: {request.out}" if request.out else ""
    say(
        f"{counted(summary.images, 'image')}, {summary.failed:,} failed, "
        f"in {seconds:.1f} s ({rate:,.0f} a second).{place}"
    )
