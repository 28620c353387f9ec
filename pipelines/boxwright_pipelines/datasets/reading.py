"""One source's labels and images, read, checked and repaired. Splits are drawn later, for all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from posixpath import dirname

from boxwright.errors import BoxwrightError
from boxwright.progress import first_few
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.conventions import require_right_convention
from boxwright_pipelines.datasets.checks.inspection import ImageFacts, inspect_images
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.checks.repair import rename_classes, repair_boxes
from boxwright_pipelines.datasets.dataset import Split
from boxwright_pipelines.datasets.formats.folder import OTHER_IMAGE_SUFFIXES, Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.recognition import name_files, read_labels, reconcile
from boxwright_pipelines.datasets.sources.fetch import fetch
from boxwright_pipelines.datasets.sources.listing import known_hashes
from boxwright_pipelines.datasets.sources.resolve import Source


@dataclass
class Reading:
    format: str
    labels: Labels
    images: dict[str, ImageFacts]
    unlabelled: list[str]  # readable, and in no held-out folder
    read: Callable[[str], bytes]
    stated_classes: set[str]  # before `data.rename`


def read_one(source: Source, params: DataParams) -> Reading:
    folder = Folder(fetch(source, params), params)
    found = read_labels(folder, params.format)
    format_name, labels = next(iter(found.items()))
    for name in folder.with_suffix(*OTHER_IMAGE_SUFFIXES):
        labels.findings.add(Fault.OTHER_IMAGE_FORMAT, name)
    if format_name not in ("folders", "cifar"):
        labels.notes.insert(0, f"Labels: {name_files(labels)}")
    if folder.masks:
        labels.notes.append(f"Masks, which are not used: {_some(sorted(folder.masks))}.")

    in_use = [
        other for other in found.values() if other is labels or not (other.read or labels.read)
    ]
    known = {
        name for other in in_use for name in (*other.refused, *(e.image for e in other.entries))
    }
    unlabelled = [] if labels.read else [name for name in folder.photos if name not in known]
    stated = {name for other in in_use for name in (*other.classes(), *other.ids)}
    for other in in_use:
        rename_classes(other, params.rename, params.case_sensitive_classes)

    def split_of(name: str) -> Split | None:
        return labels.listed.get(name) or folder.split_of(dirname(name))

    as_background = params.unlabelled_as_background and labels.task == "detect"
    wanted = {entry.image for other in in_use for entry in other.entries if not entry.error}
    spare = [name for name in unlabelled if as_background or split_of(name) in (None, "train")]
    read = labels.read or folder.read
    hashes = known_hashes(folder.root, folder.files, source.state)
    images = inspect_images(
        [*sorted(wanted), *spare], read, hashes, source.state, labels.findings, set(spare)
    )
    spare = [name for name in spare if name in images]

    reconcile(found, images)
    if labels.task == "detect":
        require_right_convention(labels, images, params.max_repaired)
    _keep_usable(labels, images)
    labels.findings.require_mostly_usable(len(labels.entries), params.max_unusable)
    if not labels.entries:
        raise BoxwrightError(f"The source's {format_name} labels list no image. Export them again.")
    if as_background and spare:
        labels.notes.append(f"Images without labels, taken as background: {_some(spare)}.")
        labels.entries += [Entry(name, name, [], split_of(name)) for name in spare]
        labels.entries.sort(key=lambda entry: entry.image)
    elif unlabelled:
        labels.notes.append(f"Images without labels: {_some(unlabelled)}.")
        if labels.task == "detect":
            labels.notes[-1] += " If they show nothing, set data.unlabelled_as_background."
    spare = [] if params.unlabelled_as_background else spare
    return Reading(format_name, labels, images, spare, read, stated)


def _keep_usable(labels: Labels, images: Mapping[str, ImageFacts]) -> None:
    for entry in labels.entries:
        if entry.image in images and not entry.error:
            repair_boxes(entry, images[entry.image], labels.findings)
        if entry.error:
            labels.findings.add(Fault.UNREADABLE_LABELS, entry.error)
    labels.entries = [e for e in labels.entries if e.image in images and not e.error]


def _some(names: list[str]) -> str:
    return f"{len(names):,} ({first_few(names)})"
