"""`boxwright anchors`: see where anchors fall on an image."""

from pathlib import Path
from typing import Annotated

import typer


def anchors(
    image: Annotated[Path, typer.Argument(help="The image to draw on.")],
    out: Annotated[Path, typer.Option(help="The folder for the drawings.")] = Path("anchors"),
    point: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="X Y", help="The pixel to draw around.", show_default="the centre"),
    ] = None,
    size: Annotated[
        list[float] | None,
        typer.Option(
            help="A size around the point, as a fraction of the image's height. Repeat for more.",
            show_default="0.75, 0.5, 0.25",
        ),
    ] = None,
    ratio: Annotated[
        list[float] | None,
        typer.Option(help="A width over height. Repeat for more.", show_default="1, 2, 0.5"),
    ] = None,
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROWSxCOLUMNS:SIZE",
            help="A grid and the size of its anchors. Repeat for more.",
            show_default="4x4:0.15, 2x2:0.4, 1x1:0.8",
        ),
    ] = None,
) -> None:
    """Draw the anchors around one point of an image, and those of each scale."""
    import io

    from boxwright.atomic import write_atomically
    from boxwright.errors import BoxwrightError
    from boxwright.images import ImageError, load_image
    from boxwright_pipelines.commands.anchor_drawing import Scale, draw_point, draw_scale

    scales = [Scale.parse(text) for text in scale or ("4x4:0.15", "2x2:0.4", "1x1:0.8")]
    ratios = ratio or [1, 2, 0.5]
    try:
        shown = load_image(image)
    except ImageError as error:
        raise BoxwrightError(f"{image}: {error}") from error

    drawings = {"point": draw_point(shown, point, size or [0.75, 0.5, 0.25], ratios)}
    drawings |= {each.name: draw_scale(shown, each, ratios) for each in scales}
    for name, drawing in drawings.items():
        path, content = out / f"{image.stem}-{name}.png", io.BytesIO()
        drawing.save(content, "PNG")
        try:
            write_atomically(path, content.getvalue())
        except OSError as error:
            message = f"Cannot write {path}: {error.strerror}. Choose another folder with --out."
            raise BoxwrightError(message) from error
        typer.echo(path)
