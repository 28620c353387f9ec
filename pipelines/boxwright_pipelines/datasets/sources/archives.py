"""Unpacks zip and tar files, within their folder and within limits."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from boxwright.errors import BoxwrightError
from boxwright.progress import progress
from boxwright_pipelines.datasets.sources.listing import is_passed_over

MAX_UNPACKED_BYTES = 500 * 10**9
MAX_MEMBERS = 5_000_000
# Photos do not compress, and labels about tenfold. A small archive may do as it likes.
MAX_RATIO, _RATIO_FROM_BYTES = 200, 10**9

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    KeyError,
)
_UTF8_NAMES, _ENCRYPTED = 0x800, 0x1


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    """By content, since a download's name says little."""
    with path.open("rb") as file:
        head = file.read(262)
    return head.startswith((b"PK", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head[257:] == b"ustar"


def unpack(archive: Path, folder: Path, shown: str) -> None:
    """Write the archive's files under `folder`. Links are never made. `shown` is for messages."""
    limit = min(MAX_UNPACKED_BYTES, max(_RATIO_FROM_BYTES, MAX_RATIO * archive.stat().st_size))
    try:
        with ExitStack() as stack:
            members, total = [], 0
            for member in _members(archive, stack):
                members.append(member)
                total += member.size
                if total > limit or len(members) > MAX_MEMBERS:
                    raise BoxwrightError(
                        f"{shown} is over the limit of {limit / 1e9:,.0f} GB and {MAX_MEMBERS:,} "
                        "files unpacked for an archive of its size. Unpack it and give the folder."
                    )
            if total > shutil.disk_usage(folder).free:
                raise BoxwrightError(
                    f"{shown} needs {total / 1e9:,.1f} GB under {folder}. Make room."
                )
            targets = [_inside(member.name, shown) for member in members]
            with progress("Unpacking", total) as advance:
                for member, parts in zip(members, targets, strict=True):
                    if parts and not any(map(is_passed_over, parts)):
                        _write(member, folder.joinpath(*parts))
                    advance(member.size)
    except (*_DAMAGE, NotImplementedError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise BoxwrightError(
            f"{shown} cannot be unpacked ({reason}). "
            "Fetch it again, or unpack it and give the folder."
        ) from None


def _members(archive: Path, stack: ExitStack) -> Iterator[_Member]:
    file = stack.enter_context(archive.open("rb"))
    if file.peek(2)[:2] == b"PK":
        zipped = stack.enter_context(zipfile.ZipFile(file))
        for info in zipped.infolist():
            if info.flag_bits & _ENCRYPTED:
                raise NotImplementedError("it has a password")
            is_folder = info.filename.endswith(("/", "\\"))
            if not is_folder and not stat.S_ISLNK(info.external_attr >> 16):
                yield _Member(_zip_name(info), info.file_size, partial(zipped.open, info))
        return
    tar = stack.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
    for member in tar:
        if member.isfile():
            yield _Member(member.name, member.size, partial(tar.extractfile, member))
        elif member.islnk():  # how tar stores a file's second name; read from within the archive
            size = tar.getmember(member.linkname).size
            yield _Member(member.name, size, partial(tar.extractfile, member))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so; zipfile then takes them as CP437."""
    if info.flag_bits & _UTF8_NAMES:
        return info.filename
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _inside(name: str, shown: str) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # knows both kinds of slash, and drives
    if path.anchor or ".." in path.parts:
        raise BoxwrightError(
            f"{shown} holds {name!r}, which would land outside its folder. "
            "Pack it again with relative paths."
        )
    return path.parts


def _write(member: _Member, target: Path) -> None:
    if content := member.open():
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as file:
            shutil.copyfileobj(content, file)
