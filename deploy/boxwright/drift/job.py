"""One run of `boxwright drift`."""

from collections.abc import Sequence
from pathlib import Path

from boxwright import load
from boxwright.batch.inputs import Input
from boxwright.drift.comparison import Comparison, compare, least_shift
from boxwright.drift.reference import draw_sample, read_reference
from boxwright.drift.statistics import Observation, Profile, observe
from boxwright.errors import BoxwrightError
from boxwright.inference import SizedPrediction
from boxwright.progress import counted
from boxwright.survey import Survey, list_inputs

MAX_IMAGES = 1000  # more would add nothing beside a reference of a few hundred


def run_drift(model: Path, inputs: Sequence[str], device: str = "auto") -> bool:
    """Print how the images compare with the model's reference; return whether anything moved."""
    predictor = load(model, device)
    reference = read_reference(predictor.info, model)
    if reference is None:
        raise BoxwrightError(
            f"{model} holds no reference to compare with: an earlier Boxwright exported it.\n"
            "Run `dvc repro` in its project, and use the new artifacts/export/model.onnx."
        )

    def examine(item: Input, sized: SizedPrediction) -> Observation:
        value_range = predictor.info.value_range
        return observe(item.path, sized.prediction, reference.thresholds, value_range)

    items = list_inputs(inputs)
    sample = [items[index] for index in draw_sample(len(items), MAX_IMAGES)]
    now, before = Profile.of(Survey(predictor).run(sample, examine)), reference.profile
    shift = least_shift(before.images, now.images)
    if shift >= 1:
        remedy = "Give 50 images or more."
        if before.images < now.images:
            remedy = "Label more images, so that more are held out, and train again."
        raise BoxwrightError(
            f"{counted(now.images, 'image')} against a reference of {before.images} are too few "
            f"to tell drift from chance. {remedy}"
        )
    rows = compare(before, now, predictor.info.classes)
    moved = [f"{row.name} is {row.moved}" for row in rows if row.moved]
    print(f"{now.images:,} of {len(items):,} images, against {before.images} held-out ones.\n")
    print(_table(rows))
    if moved:
        print(f"\nDrift: {'; '.join(moved)}.")
        print("If the change is here to stay, label some of these images: boxwright label --top")
    else:
        print(f"\nNo drift. A change in fewer than {shift:.0%} of the images would not show.")
    return bool(moved)


def _table(rows: list[Comparison]) -> str:
    lines = [Comparison("Mean", "Reference", "Now", ""), *rows]
    width = max(len(row.name) for row in lines)
    return "\n".join(
        f"{row.name:<{width}}  {row.reference:>9}  {row.now:>9}  {row.moved}".rstrip()
        for row in lines
    )
