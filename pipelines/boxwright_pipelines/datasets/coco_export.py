"""A dataset as one COCO document."""

from pathlib import Path
from typing import Any

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.dataset import DECIMALS, Dataset
from boxwright_pipelines.datasets.sources.resolve import resolve_sources


def to_coco(dataset: Dataset) -> dict[str, Any]:
    """All splits together; each image names its own. Crowd and difficult boxes have iscrowd 1."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(dataset.samples, 1):
        images.append(
            {
                "id": image_id,
                "file_name": sample.name,
                "width": sample.width,
                "height": sample.height,
                "split": sample.split,
            }
        )
        rows = zip(
            sample.objects.boxes.tolist(),
            sample.objects.class_ids,
            sample.objects.ignored,
            strict=True,
        )
        for (x1, y1, x2, y2), label, ignored in rows:
            bbox = [round(value, DECIMALS) for value in (x1, y1, x2 - x1, y2 - y1)]
            annotations.append(
                {
                    "id": len(annotations) + 1,  # pycocotools takes id 0 for "no match"
                    "image_id": image_id,
                    "category_id": dataset.category_ids[label],
                    "bbox": bbox,
                    "area": round(bbox[2] * bbox[3], DECIMALS),
                    "iscrowd": int(ignored),
                }
            )
    pairs = zip(dataset.category_ids, dataset.classes, strict=True)
    categories = [{"id": index, "name": name} for index, name in sorted(pairs)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def require_replaceable(file: Path, params: DataParams) -> None:
    """An export must not take the place of the labels that it is made from."""
    folders = [source.path.resolve() for source in resolve_sources(params) if source.path]
    if file.exists() and any(map(file.resolve().is_relative_to, folders)):
        raise BoxwrightError(
            f"{file} is part of the source, which is never changed. Give --coco another path."
        )
