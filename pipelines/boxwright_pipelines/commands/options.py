"""The arguments that several commands share."""

from typing import Annotated

import typer

Source = Annotated[str, typer.Argument(help="A folder, an archive, a URL, or a known name.")]
Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="Folders, archives, URLs, or known names."),
]
SourceSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="How to read the source, such as data.format=coco."
    ),
]
