"""Unpacks zip and tar files, within their folder and within limits."""

import errno
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from boxwright.errors import BoxwrightError
from boxwright.progress import progress
from boxwright_pipelines.datasets.sources.listing import is_passed_over

MAX_UNPACKED_BYTES = 500 * 10**9
MAX_MEMBERS = 5_000_000
MAX_DEPTH = 100  # folders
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
_ENCRYPTED = 0x1
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    same_as: str | None = None  # the earlier member of which this is a second name


def is_archive(path: Path) -> bool:
    """By content, since a download's name says little."""
    with path.open("rb") as file:
        head = file.read(262)
    return head.startswith((b"PK", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head[257:] == b"ustar"


def unpack(archive: Path, folder: Path, shown: str, encoding: str | None = None) -> None:
    """Write the archive's files under `folder`. Links are never made. `shown` is for messages."""
    limit = min(MAX_UNPACKED_BYTES, max(_RATIO_FROM_BYTES, MAX_RATIO * archive.stat().st_size))
    try:
        with ExitStack() as stack:
            members, total = [], 0
            for member in _members(archive, stack, encoding or "utf-8"):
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
            written: dict[str | None, Path] = {}
            with progress("Unpacking", total) as advance:
                for member, parts in zip(members, targets, strict=True):
                    if parts and not any(map(is_passed_over, parts)):
                        target = folder.joinpath(*parts)
                        _write(member, target, written.get(member.same_as))
                        written[member.name] = written[member.same_as or member.name] = target
                    advance(member.size)
    except UnicodeDecodeError:
        raise BoxwrightError(
            f"The names in {shown} are not {encoding or 'UTF-8'}. Name their encoding in "
            "data.encoding (cp932 for Japanese Windows, cp850 for Western), or unpack it yourself."
        ) from None
    except (*_DAMAGE, NotImplementedError) as error:
        if getattr(error, "errno", None) in DISK_ERRORS:
            raise
        reason = str(error).splitlines()[0].rstrip(":")
        raise BoxwrightError(
            f"{shown} cannot be unpacked ({reason}). "
            "Fetch it again, or unpack it and give the folder."
        ) from None


def _members(archive: Path, stack: ExitStack, encoding: str) -> Iterator[_Member]:
    file = stack.enter_context(archive.open("rb"))
    if file.peek(2)[:2] == b"PK":
        # For names that are not marked as UTF-8, which macOS and Linux write all the same.
        zipped = stack.enter_context(zipfile.ZipFile(file, metadata_encoding=encoding))
        for info in zipped.infolist():
            if info.flag_bits & _ENCRYPTED:
                raise NotImplementedError("it has a password")
            is_folder = info.filename.endswith(("/", "\\"))
            if not is_folder and not stat.S_ISLNK(info.external_attr >> 16):
                yield _Member(info.filename, info.file_size, partial(zipped.open, info))
        return
    tar = stack.enter_context(tarfile.open(fileobj=file, encoding=encoding, errors="strict"))  # noqa: SIM115
    files: dict[str, _Member] = {}  # `getmember` would search from the start for each link
    for item in tar:
        if item.isfile():
            files[item.name] = _Member(item.name, item.size, partial(tar.extractfile, item))
        elif item.islnk():  # how tar stores a file's second name
            first = files[item.linkname]
            files[item.name] = replace(first, name=item.name, same_as=first.same_as or first.name)
        else:
            continue
        yield files[item.name]


def _inside(name: str, shown: str) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # knows both kinds of slash, and drives
    if path.anchor or ".." in path.parts:
        raise BoxwrightError(
            f"{shown} holds {name!r}, which would land outside its folder. "
            "Pack it again with relative paths."
        )
    if len(path.parts) > MAX_DEPTH:
        raise BoxwrightError(f"{shown} is over the limit of {MAX_DEPTH} folders in one another.")
    return path.parts


def _write(member: _Member, target: Path, unpacked: Path | None) -> None:
    """`unpacked` has the same content: going back in a compressed tar means starting it over."""
    if target != unpacked and (content := unpacked.open("rb") if unpacked else member.open()):
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as file:
            shutil.copyfileobj(content, file)
