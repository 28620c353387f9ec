"""The one folder walker. Standard library only, since `plan` uses it."""

import os
from collections.abc import Callable, Iterator


def walk(
    root: str,
    skip: Callable[[os.DirEntry[str], str], bool],
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[tuple[os.DirEntry[str], str]]:
    """All that is no folder, at any depth under `root`, in no order, each with its name.

    A name is the path from `root`, with forward slashes. `skip(entry, name)` passes over a file or
    a whole folder. Links are followed, except back to a folder above. A folder that cannot be
    listed raises OSError, or is handed to `on_error`.
    """
    waiting = [(root, "", 0)]
    above: dict[tuple[int, int], None] = {}  # the folders from `root` down, in order
    while waiting:
        folder, prefix, depth = waiting.pop()
        while len(above) > depth:
            above.popitem()
        try:
            status = os.stat(folder)  # noqa: PTH116
            # Some network and cloud file systems give every folder the inode 0.
            identity = (status.st_dev, status.st_ino or hash(os.path.realpath(folder)))
            if identity in above:
                continue
            above[identity] = None
            with os.scandir(folder) as entries:
                for entry in entries:
                    if skip(entry, name := prefix + entry.name):
                        continue
                    # A link that leads nowhere, or to itself, is no folder.
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                        waiting.append((entry.path, f"{name}/", depth + 1))
                    else:
                        yield entry, name
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
