"""The `data` section of params.yaml."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from boxwright_pipelines.config.section import Auto, Section

Format = Literal[
    "auto",
    "coco",
    "voc",
    "yolo",
    "csv",
    "cvat",
    "label-studio",
    "labelme",
    "createml",
    "kitti",
    "huggingface",
    "recordio",
    "cifar",
    "folders",
]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]


class DataParams(Section):
    source: str | list[str] = Field(default="demo", min_length=1)
    """A folder, a zip or tar, a URL, or one of demo, bccd, pikachu, bananas, hotdog, cifar10; or a
    list of such, each in its own format."""

    format: Format = "auto"
    """auto, coco, voc, yolo, csv, cvat, label-studio, labelme, createml, kitti, huggingface,
    recordio, cifar, or folders (a folder a class)."""

    box_format: BoxFormat | Auto = "auto"
    """What four numbers without names mean: xyxy (corners), xywh, or cxcywh (centre and size)."""

    encoding: str | None = None
    """Of label files and names in a zip that are not Unicode, such as cp1252 or cp932."""

    checksum: str | None = None
    """What an archive must hash to, as sha256:HEX (or sha512, sha1, md5)."""

    exclude: list[str] = Field(default=[])
    """Files and folders of the source to pass over, as patterns such as "old" or "*_v1.json"."""

    rename: dict[str, str | None] = Field(default={})
    """New names for classes, as {Car: vehicle, van: vehicle, blurry: null}. null drops a class."""

    unlabelled_as_background: bool = False
    """Take images that have no labels as showing nothing."""

    case_sensitive_classes: bool = False
    """Keep "Car" and "car" as two classes. Names of one letter are always kept apart."""

    max_unusable: float = Field(default=0.05, ge=0, le=1)
    """The share of images that may be left out as broken before the run stops."""

    max_repaired: float = Field(default=0.25, ge=0, le=1)
    """The share of boxes that may be reversed or out of frame before they are taken to follow
    another convention, and the run stops. 1 takes any boxes as written."""

    val_share: float = Field(default=0.1, ge=0, lt=1)
    """The share of images that picks the best epoch, unless the source has enough for that."""

    test_share: float = Field(default=0.15, ge=0, lt=1)
    """The share of images held out for the final metrics, unless the source holds enough out.
    Set to another value, it fills a smaller test split of the source's up to that."""

    fold: int = Field(default=0, ge=0)
    """Which share is held out: with test_share 0.25, folds 0 to 3 test on different quarters."""

    group_by: str | None = None
    """A regular expression: images whose paths give the same match stay in one split."""

    @property
    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source

    @field_validator("source")
    @classmethod
    def _lists_each_once(cls, source: str | list[str]) -> str | list[str]:
        if isinstance(source, list) and (not all(source) or len(set(source)) < len(source)):
            raise ValueError("a source is empty, or listed twice.")
        return source

    @field_validator("rename", mode="before")
    @classmethod
    def _takes_numbers_as_names(cls, rename: object) -> object:
        if not isinstance(rename, dict):
            return {} if rename is None else rename
        for name in (*rename, *filter(lambda new: new is not None, rename.values())):
            if isinstance(name, bool) or not isinstance(name, str | int) or not str(name).strip():
                raise ValueError(f"{name!r} is no class name. Put it in quotes, or write null.")
        return {str(old): None if new is None else str(new) for old, new in rename.items()}

    @field_validator("checksum")
    @classmethod
    def _names_its_algorithm(cls, checksum: str | None) -> str | None:
        if checksum is None:
            return None
        lengths = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
        named, _, digits = checksum.strip().lower().rpartition(":")
        algorithm = lengths.get(len(digits))
        if not algorithm or named not in ("", algorithm) or not re.fullmatch("[0-9a-f]+", digits):
            raise ValueError("write it as sha256: and 64 hex digits (or sha512, sha1, md5)")
        return f"{algorithm}:{digits}"

    @field_validator("encoding")
    @classmethod
    def _is_a_codec(cls, encoding: str | None) -> str | None:
        try:
            b"a".decode(encoding or "ascii", "ignore")
        except LookupError:
            raise ValueError(f"{encoding} is no encoding. Try cp1252, cp932 or gbk.") from None
        return encoding

    @field_validator("group_by")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _leaves_images_on_both_sides(self) -> Self:
        if not 0 < self.val_share + self.test_share < 1:
            raise ValueError("val_share and test_share must add up to more than 0 and less than 1")
        if self.checksum and len(self.sources) > 1:
            raise ValueError("checksum is for one archive, but there are several sources")
        return self
