"""What reports/training.csv says of a run. Older files lack some of the columns."""

import csv
from dataclasses import dataclass
from pathlib import Path

RUN_COLUMNS = ("epoch", "seconds", "val_score", "planned_epochs", "out_of_time", "full_effort")


@dataclass(frozen=True)
class History:
    rows: list[dict[str, str]]

    @classmethod
    def read(cls, path: Path) -> "History":
        with path.open(encoding="utf-8", newline="") as file:
            return cls(list(csv.DictReader(file)))

    @property
    def measures(self) -> list[str]:
        """The columns that are worth a curve."""
        return [name for name in (self.rows[0] if self.rows else ()) if name not in RUN_COLUMNS]

    def series(self, column: str) -> list[tuple[float, float]]:
        return [(float(row["epoch"]), float(row[column])) for row in self.rows if row.get(column)]

    def last(self, column: str) -> int | None:
        points = self.series(column)
        return round(points[-1][1]) if points else None
