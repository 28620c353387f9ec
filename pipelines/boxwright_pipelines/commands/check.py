"""`boxwright check`."""

from pathlib import Path
from typing import Annotated

import typer

from boxwright_pipelines.commands.options import Sources, SourceSettings


def check(
    sources: Sources,
    coco: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write what was read as one COCO file.")
    ] = None,
    settings: SourceSettings = None,
) -> None:
    """Show what is read from the sources and what is wrong with them."""
    import json

    from boxwright.atomic import write_atomically
    from boxwright_pipelines.config.params import source_params
    from boxwright_pipelines.datasets.checks.summary import describe
    from boxwright_pipelines.datasets.coco_export import require_replaceable, to_coco
    from boxwright_pipelines.datasets.loading import read_source

    data = source_params(sources, settings or ())
    if coco:
        require_replaceable(coco, data)
    dataset = read_source(data)
    print(describe(dataset))
    if coco:
        write_atomically(coco, json.dumps(to_coco(dataset)))
