"""The words in which a detector's report and a classifier's differ."""

from dataclasses import dataclass

from boxwright.metadata import Task
from boxwright_pipelines.evaluation.outcomes import Kind

# Each kind's name, and what it is.
KINDS: dict[Kind, tuple[str, str]] = {
    "wrong_class": ("wrong class", "On an object of another class"),
    "loose_box": ("loose box", "The right class, at IoU 0.1 to 0.5"),
    "both": ("loose and wrong", "A loose box on another class"),
    "duplicate": ("duplicate", "A second box on one object"),
    "background": ("background", "Nothing is labelled there"),
    "missed": ("missed", "A labelled object that is not found"),
    "correct": ("correct", "The right class, at IoU 0.5 or more"),
}


@dataclass(frozen=True)
class Wording:
    model: str
    unit: str  # what carries a label
    metrics: str
    by_class: str
    curves: str
    confusion: str
    no_label: str
    no_prediction: str
    worst: str
    doubts: str
    image_size: int  # the longer side, in pixels


WORDINGS: dict[Task, Wording] = {
    "detect": Wording(
        model="Detector",
        unit="object",
        metrics="COCO's twelve. mAP averages over IoU 0.5 to 0.95, so it rewards tight boxes; "
        "mAP50 asks only that objects are found. Small is under 32 x 32 pixels and large over "
        "96 x 96. A dash means that no object has that size.",
        by_class="Precision and recall are those of predict's default output: at IoU 0.5 and at "
        "the thresholds, which travel in the model file.",
        curves="At IoU 0.5, as the score threshold falls.",
        confusion="At the thresholds and IoU 0.5. A detection with no label is a false alarm.",
        no_label="(no label)",
        no_prediction="(missed)",
        worst="The images with the most errors. Point at a box for its class and score.",
        doubts="The blue box is the model's, and the white ones are the labels.",
        image_size=640,
    ),
    "classify": Wording(
        model="Classifier",
        unit="image",
        metrics="Balanced accuracy gives every class the same weight, so it falls below accuracy "
        "when a rare class is neglected.",
        by_class="Recall is the share of a class's images that get its name. Precision is the "
        "share of the images given that name that deserve it.",
        curves="Each class against the rest, as the least probability falls.",
        confusion="Everything off the diagonal is an error.",
        no_label="(no label)",
        no_prediction="(another class)",
        worst="The wrong predictions of which the model was surest.",
        doubts="",
        image_size=320,
    ),
}
