"""Files that are either whole or absent, even after a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block ends well.

    The scratch name is fixed, so what a killed writer left is overwritten rather than piled up.
    Two processes must not write the same path at once.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.filename == str(scratch):  # a name that the user has never seen
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # it is gone, or could not be made
            scratch.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`; text is written as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def write_secret(path: Path, text: str) -> None:
    """As `write_atomically`, in a file that only its owner can ever read."""
    with replacing(path) as scratch:
        scratch.unlink(missing_ok=True)
        scratch.touch(mode=0o600)
        scratch.write_text(text, encoding="utf-8")
