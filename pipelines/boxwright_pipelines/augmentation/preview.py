"""A sheet of augmented images as the model will see them, with their labels."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from boxwright.drawing import class_colour, draw_boxes
from boxwright_pipelines.augmentation.augmenter import Augmenter

COLUMNS, ROWS = 4, 3
CELL_SIDE = 320
GAP = 6
IGNORED_COLOUR = (170, 170, 170)


def draw_preview(augmenter: Augmenter, classes: Sequence[str]) -> Image.Image:
    """Each class is named once an image. Grey boxes are neither object nor background."""
    cells = []
    for index in np.linspace(0, max(len(augmenter.images), COLUMNS * ROWS) - 1, COLUMNS * ROWS):
        drawn = augmenter.draw(epoch=0, index=int(index))
        image = ImageOps.contain(Image.fromarray(drawn.pixels), (CELL_SIDE, CELL_SIDE))
        unnamed = dict(enumerate(classes))
        marks = list(zip(drawn.objects.class_ids.tolist(), drawn.objects.ignored, strict=True))
        captions = ["" if ignored else unnamed.pop(label, "") for label, ignored in marks]
        colours = [IGNORED_COLOUR if ignored else class_colour(label) for label, ignored in marks]
        boxes = drawn.objects.boxes * image.width / drawn.size[0]
        cells.append(draw_boxes(image, boxes, captions, colours))
    width, height = (side + GAP for side in cells[0].size)
    sheet = Image.new("RGB", (COLUMNS * width - GAP, ROWS * height - GAP), "white")
    for place, cell in enumerate(cells):
        sheet.paste(cell, (place % COLUMNS * width, place // COLUMNS * height))
    return sheet
