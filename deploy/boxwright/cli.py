"""The command line. Each command imports what it needs when it runs, so that it starts fast."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from boxwright import __version__
from boxwright.errors import BoxwrightError

COMMANDS_GROUP = "boxwright.commands"

_REMEDIES: dict[int | None, str] = {
    errno.EACCES: "Change the permissions, or use another place.",
    errno.EROFS: "Use another place.",
    errno.ENOSPC: "Make room, and run the command again.",
    errno.EEXIST: "A folder is needed there: move the file, or use another place.",
    errno.ENOTDIR: "A part of that path is a file.",
}
_STAGES_OTHER_TOOLS_OFFER = ("train", "export")


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


DeviceOption = Annotated[Device, typer.Option(help="auto uses CUDA where it works.")]
ScoreOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[CLASS=]SCORE",
        help="The least score to report, in place of the model's thresholds. May be repeated.",
    ),
]


class TileMode(StrEnum):
    AUTO = "auto"
    NATIVE = "native"
    OFF = "off"


class FormatName(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"
    YOLO = "yolo"


def predict(
    model: Annotated[Path, typer.Argument(help="An exported .onnx file.")],
    inputs: Annotated[
        list[str], typer.Argument(help="Images, videos, folders, quoted globs, or .txt lists.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="Where to write: a .jsonl, .csv or .json (COCO) file, or a folder/ for YOLO text. "
            "Standard output by default."
        ),
    ] = None,
    format_name: Annotated[
        FormatName | None, typer.Option("--format", help="The format, if --out does not tell.")
    ] = None,
    score: ScoreOption = None,
    tile: Annotated[
        TileMode,
        typer.Option(
            help="auto cuts long images into tiles. native keeps the training images' pixel scale, "
            "for a wider view. off runs the model once an image."
        ),
    ] = TileMode.AUTO,
    every: Annotated[
        int, typer.Option(metavar="N", help="Take every Nth frame of a video or page of a TIFF.")
    ] = 1,
    draw: Annotated[
        Path | None, typer.Option(help="A folder for copies of the inputs with results drawn on.")
    ] = None,
    device: DeviceOption = Device.AUTO,
    image_ids: Annotated[
        Path | None,
        typer.Option(help="A COCO labels file, whose image ids the COCO results then carry."),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to spread the job over.")
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard an unfinished run instead of resuming it.")
    ] = False,
) -> None:
    """Run a model over images or video. With --out, an interrupted run goes on where it stopped.

    Exits with 1 if some images could not be read.
    """
    # Nothing here multiplies matrices in numpy, whose idle threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting cycles among the libraries' objects, as they load and again at exit, frees nothing.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    from boxwright.batch.job import run_job
    from boxwright.batch.request import Request
    from boxwright.results import parse_scores

    request = Request(
        model=model,
        inputs=tuple(inputs),
        out=out,
        format=format_name and format_name.value,
        score=parse_scores(score),
        tile=tile.value,
        every=every,
        draw=draw,
        device=device.value,
        image_ids=image_ids,
        cluster=cluster,
        restart=restart,
    )
    if run_job(request).failed:
        raise typer.Exit(1)


def main() -> None:
    """Run a command. A mistake is a short message and exit status 2; Ctrl-C is status 130."""
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    # Pillow warns of damaged EXIF tags, which do no harm, and of sizes that get an error anyway.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # glibc hands freed image buffers back to the kernel, and faulting them in again adds half to
    # the cost of fitting a photo. Once it has seen one block this large freed, it keeps the smaller
    # ones (mallopt(3), "dynamic mmap threshold"). The block is never touched, so it costs nothing.
    bytes(16 << 20)
    try:
        app = _build_app(with_plugins=command not in ("predict", "label", "drift", "--version"))
        status = app(sys.argv[1:] or ["--help"], prog_name="boxwright", standalone_mode=False)
        sys.exit(status or 0)
    except typer.TyperException as error:  # a mistake in the arguments
        _fail(_explain_usage(error, command))
    except BoxwrightError as error:
        _fail(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}. {_REMEDIES.get(error.errno, '')}".strip())
    except ModuleNotFoundError as error:
        library = (error.name or "boxwright").partition(".")[0]
        if command == "predict" or library.startswith("boxwright"):
            raise
        _fail(
            f"`boxwright {command}` needs {library}, which comes with the train extra.\n"
            'In Boxwright\'s folder, run: pip install ".[train]"'
        )
    except KeyboardInterrupt:
        sys.exit(130)


def _build_app(with_plugins: bool) -> typer.Typer:
    from boxwright.loop_commands import drift, label

    # Plain help: rendering it with rich would take longer than all the rest.
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_top_options)
    if with_plugins:
        from importlib.metadata import entry_points

        for entry_point in entry_points(group=COMMANDS_GROUP):
            plugin = entry_point.load()
            app.registered_commands += plugin.registered_commands
            app.registered_groups += plugin.registered_groups
    app.command()(predict)
    app.command()(label)
    app.command()(drift)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"boxwright {__version__}")
        raise typer.Exit


def _top_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Labelled images in, a verified ONNX model out."""


def _explain_usage(error: typer.TyperException, command: str) -> str:
    if command in _STAGES_OTHER_TOOLS_OFFER:
        return f"`{command}` is a stage of a project. Run `boxwright init`, then `dvc repro`."
    context = getattr(error, "ctx", None)
    asked = context.command_path if context else "boxwright"
    return f"{error.format_message().replace('Value error, ', '')}\nSee: {asked} --help"


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
