"""What `boxwright predict` says at its end."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from boxwright.batch.work import Entry
from boxwright.metadata import ModelInfo
from boxwright.progress import counted, say
from boxwright.results import Classified, Failed, Record
from boxwright.tiling import TileMode, is_far_larger

FAILURES_SHOWN = 10
_CLASSES_SHOWN = 20


@dataclass
class Summary:
    """Counts of records. `resumed` come from an earlier, unfinished run."""

    info: ModelInfo
    tile: TileMode
    images: int = 0
    frames: int = 0
    resumed: int = 0
    failed: int = 0
    capped: int = 0
    empty: int = 0
    far_larger: int = 0
    labels: Counter[str] = field(default_factory=Counter)

    def counting(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self.add(entry.record)
            yield entry

    def add(self, record: Record) -> None:
        """Count the record, and name it if it is among the first few failures."""
        self.images += record.frame is None
        self.frames += record.frame is not None
        if isinstance(record, Failed):
            self.failed += 1
            if self.failed <= FAILURES_SHOWN:
                frame = "" if record.frame is None else f", frame {record.frame}"
                say(f"{record.image}{frame}: {record.error}")
        elif isinstance(record, Classified):
            self.labels[record.label] += 1
        else:
            self.labels.update([each.label for each in record.detections])
            self.empty += not record.detections
            self.capped += record.capped
            self.far_larger += is_far_larger(self.info, record.width, record.height, self.tile)

    def lines(self, seconds: float) -> Iterator[str]:
        unit = "frame" if self.frames > self.images else "image"
        if self.capped:
            yield (
                f"{counted(self.capped, unit)} reached the model's limit of "
                f"{self.info.max_detections} detections and may hold more "
                '("capped" in JSON Lines). Raise detect.max_detections and export again.'
            )
        if self.far_larger:
            yield (
                f"{counted(self.far_larger, unit)} far larger than any in training had to be "
                "shrunk. If they show a wider view, not the same one in more pixels, "
                "add --tile native."
            )
        most = self.labels.most_common(_CLASSES_SHOWN)
        classes = ", ".join(f"{name} {count:,}" for name, count in most)
        classes += ", ..." * (len(self.labels) > _CLASSES_SHOWN)
        if self.info.task == "detect":
            found = counted(self.labels.total(), "detection") + f" ({classes})" * bool(classes)
            yield f"{found}; {counted(self.empty, unit)} with none."
        elif classes:
            yield f"Classes: {classes}."
        kinds = {"image": self.images, "frame": self.frames}
        amounts = " and ".join(counted(number, kind) for kind, number in kinds.items() if number)
        rate = (self.images + self.frames - self.resumed) / seconds
        yield f"{amounts}, {self.failed:,} failed, in {seconds:.1f} s ({rate:,.0f} a second)."
