"""One run of `boxwright predict`, from the arguments to the summary."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from boxwright import __version__
from boxwright.batch.cluster import SharedModel, entries_from_cluster
from boxwright.batch.destinations import Stored, Stream, choose_destination, choose_format
from boxwright.batch.drawings import Drawings
from boxwright.batch.finding import Finder
from boxwright.batch.inputs import Input, Inputs, find_inputs
from boxwright.batch.journal import Settings, open_journal
from boxwright.batch.request import Request
from boxwright.batch.summary import Summary
from boxwright.batch.work import Entry, Work
from boxwright.errors import BoxwrightError
from boxwright.frames import check_every, is_video
from boxwright.parallel import core_count
from boxwright.predictor import Predictor, read_model
from boxwright.progress import counted, progress, say
from boxwright.results import Interpreter
from boxwright.tiling import check_tile_mode

Compute = Callable[[Iterable[Input]], Iterator[Entry]]


def run_job(request: Request) -> Summary:
    """Check all that can be checked, then give every image and frame one record."""
    started = time.monotonic()
    device = "cpu" if request.cluster else request.device
    predictor = Predictor(read_model(request.model), device, str(request.model))
    info = predictor.info
    check_tile_mode(info, request.tile)
    check_every(request.every)
    format_name = choose_format(request, info)
    drawings = Drawings(request.draw.resolve(), info) if request.draw else None
    interpreter = Interpreter(info, request.score)
    work = Work(interpreter, drawings, str(Path.cwd()), request.tile, request.every)
    # Without PyAV, a stray video must not stop a run over a folder of photos.
    finder = Finder(drawings.holds if drawings else lambda path: False, bool(find_spec("av")))

    with closing(find_inputs(request.inputs, finder)) as inputs:
        where = choose_destination(request, format_name, info, inputs)
        if isinstance(where, Stored):
            _protect_inputs(where, inputs, [request.model, request.image_ids, *finder.lists])
        if drawings:
            drawings.prepare(inputs)
        compute = _choose_compute(request, predictor, work)
        summary = Summary(info, request.tile)
        if isinstance(where, Stream):
            _stream(where, inputs, compute, summary, work)
        else:
            _store(where, inputs, compute, summary, work, request.restart)

    place = f" Results: {request.out}" if request.out else ""
    say("\n".join(summary.lines(time.monotonic() - started)) + place)
    return summary


def _protect_inputs(where: Stored, inputs: Inputs, others: list[Path | None]) -> None:
    for target in filter(Path.exists, where.files):
        if inputs.holds(target) or any(other and target.samefile(other) for other in others):
            raise BoxwrightError(f"{target} is an input of this run. Choose another --out.")


def _choose_compute(request: Request, predictor: Predictor, work: Work) -> Compute:
    if request.cluster:
        model = SharedModel(request.model.resolve(), predictor.info.id, request.device)
        return partial(entries_from_cluster, request.cluster, model, work)
    if predictor.device == "cuda":
        say("Running on the GPU, through CUDA.")
    else:
        why = f": {predictor.device_note}" if predictor.device_note else ""
        say(f"Running on the CPU ({counted(core_count(), 'core')}){why}.")
    return partial(work.entries, predictor)


def _stream(where: Stream, inputs: Inputs, compute: Compute, summary: Summary, work: Work) -> None:
    entries = summary.counting(compute(inputs))
    if work.drawings:
        entries = work.drawings.drawing_videos(entries)
    # On a terminal the results are their own sign of progress, and would tear a bar apart.
    where.write(entries if sys.stdout.isatty() else _track(entries, "Predicting", inputs, work))


def _store(
    where: Stored, inputs: Inputs, compute: Compute, summary: Summary, work: Work, restart: bool
) -> None:
    thresholds = str(work.interpreter.thresholds.tolist())
    draw = ascii(str(work.drawings.folder)) if work.drawings else ""
    settings = Settings(summary.info.id, thresholds, work.tile, work.every, draw, __version__)
    with open_journal(where.journal, settings, restart) as journal:
        summary.resumed = sum(1 for _ in summary.counting(journal.earlier(inputs)))
        if summary.frames:
            say(f"Resuming: {summary.resumed:,} frames and images are done.")
        elif summary.resumed:
            say(f"Resuming: {summary.resumed:,} of {len(inputs):,} images are done.")
        entries = summary.counting(compute(journal.remaining(inputs)))
        try:
            journal.add(_track(entries, "Predicting", journal.remaining(inputs), work))
            if work.drawings and (videos := [item for item in inputs if is_video(item.path)]):
                drawn = work.drawings.drawing_videos(journal.entries(videos))
                for _ in _track(drawn, "Drawing", videos, work):
                    pass
        except KeyboardInterrupt:
            say("Stopped. The same command goes on from here.")
            raise
        where.write(lambda: journal.entries(inputs))


def _track(
    entries: Iterable[Entry], title: str, items: Iterable[Input], work: Work
) -> Iterator[Entry]:
    """Show progress, in which a video counts by its frames and any other file as one."""

    def weight(item: Input) -> int:
        if not is_video(item.path):
            return 1
        from boxwright.video import count_frames

        return max(count_frames(item.path) - item.first_frame, 0) // work.every + 1

    with progress(title, sum(map(weight, items))) as advance:
        last = None
        for entry in entries:
            yield entry
            advance(entry.item is not last or is_video(entry.item.path))
            last = entry.item
