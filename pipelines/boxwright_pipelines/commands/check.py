"""`boxwright check`."""

from pathlib import Path
from typing import Annotated

import typer


def check(
    source: Annotated[str, typer.Argument(help="A folder, an archive, a URL, or a known name.")],
    coco: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write what was read as one COCO file.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A parameter, such as data.format=voc."),
    ] = None,
) -> None:
    """Show what is read from a source and what is wrong with it."""
    import json

    from boxwright.atomic import write_atomically
    from boxwright.errors import BoxwrightError
    from boxwright_pipelines.datasets.coco_export import require_replaceable, to_coco
    from boxwright_pipelines.datasets.loading import read_source
    from boxwright_pipelines.datasets.summary import describe
    from boxwright_pipelines.params import Params, apply_settings

    if not source:
        raise BoxwrightError(
            "The source is empty. Give a folder, an archive, a URL or a known name."
        )
    data = apply_settings(Params(), settings or []).data.model_copy(update={"source": source})
    if coco:
        require_replaceable(coco, data)
    dataset = read_source(data)
    print(describe(dataset))
    if coco:
        try:
            write_atomically(coco, json.dumps(to_coco(dataset)))
        except OSError as error:
            raise BoxwrightError(
                f"Cannot write {coco}: {error.strerror}. Give --coco another path."
            ) from None
