"""Tells what each of `data.source` is: a file or folder, a known name, or a URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.sources.credentials import (
    is_url,
    public_source,
    restore_credentials,
)
from boxwright_pipelines.datasets.sources.known import KNOWN_NAMES


@dataclass(frozen=True)
class Source:
    given: str
    path: Path | None  # None for a known name or a URL
    prefix: str  # of its images' names, which tells several sources apart; else empty
    state: Path | None  # where its downloads and caches are kept
    secrets: Path | None  # where the project's credentials are

    @property
    def shown(self) -> str:
        return public_source(self.given)

    @property
    def url(self) -> str:
        return restore_credentials(self.given, self.secrets)


def resolve_sources(
    params: DataParams, state: Path | None = None, base: Path | None = None
) -> list[Source]:
    """Relative paths start at `base`, by default the working directory."""
    sources: list[Source] = []
    for index, given in enumerate(params.sources):
        path = locate(given, base)
        if path and path.is_dir():
            refuse_checksum(params)
        name = path.resolve().name if path else Path(public_source(given).partition("?")[0]).name
        if any(source.prefix == f"{name}/" for source in sources):
            name += f"-{index + 1}"
        own_state = state / "data" / f"source-{index + 1}" if state and index else state
        prefix = f"{name}/" if len(params.sources) > 1 else ""
        sources.append(Source(given, path, prefix, own_state, state))
    return sources


def locate(source: str, base: Path | None = None) -> Path | None:
    """The file or folder that the source names; None for a URL or a known name.

    A folder that has a known name is that folder, unless it is empty, or a project that is named
    after its data.
    """
    if source.startswith("file://"):
        source = unquote(source.removeprefix("file://"))
    elif is_url(source):
        return None
    with as_mistake(source):
        path = (base or Path()) / Path(source).expanduser()
        if source in KNOWN_NAMES and not _holds_data(path):
            return None
        if not path.exists():
            raise BoxwrightError(
                f"There is no file or folder {source}. Give a folder, an archive, a URL, or one "
                f"of {', '.join(KNOWN_NAMES)}."
            )
    return path


@contextmanager
def as_mistake(place: object) -> Iterator[None]:
    """A full disk or a missing permission is the user's to put right."""
    try:
        yield
    except OSError as error:
        where = error.filename or place
        raise BoxwrightError(f"{where}: {error.strerror}. Put that right and run again.") from None


def refuse_checksum(params: DataParams) -> None:
    if params.checksum:
        raise BoxwrightError(
            "data.checksum is for an archive, but the source is a folder. Unset it."
        )


def _holds_data(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir()) and not (folder / "params.yaml").exists()
