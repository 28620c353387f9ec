"""What releases/index.json holds: every release, what went live when, and recent refusals."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from boxwright.errors import BoxwrightError, require_known_format

FORMAT_VERSION = 2  # 1 says `figure` for `metric`, and has no `census` and no `served`
MODEL = "model.onnx"
ID_DIGITS = 12
NO_RELEASE = "There is no release yet. `boxwright run` makes the first."

# An index may come from a remote, and these names become paths.
FileName = Annotated[str, StringConstraints(pattern=r"^(plan/)?\w[\w.-]*$")]


class DamagedIndex(BoxwrightError):
    """The index cannot be read, but another copy of it may be."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


def _now() -> datetime:
    return datetime.now(UTC)


class Comparison(Record):
    """The new and the live model on the same images, over the classes that both know."""

    metric: str = Field(validation_alias=AliasChoices("metric", "figure"))  # "mAP" or "accuracy"
    new: float
    live: float
    interval: tuple[float, float]  # 95%, for new minus live


class Verdict(Record):
    passed: bool
    reason: str  # a sentence or a few
    notes: tuple[str, ...] = ()
    images: int = 0  # how many it rests on
    comparison: Comparison | None = None


class Decision(Record):
    verdict: Verdict
    case: str  # a hash of the model, the labels and the rules: the same case is judged once
    against: int | None  # the release that was live
    time: datetime = Field(default_factory=_now)


class Identity(Record):
    """Hashes that say whether two models are the same, whatever data or code they were made by."""

    weights: str
    behaviour: str  # of the exported graphs, class names and thresholds


class Census(Record):
    """How much data a model was made from."""

    images: dict[str, int]  # by split
    objects: dict[str, dict[str, int]]  # by split, then by class


class Provenance(Record):
    identity: Identity
    model: str
    classes: tuple[str, ...]
    # On the test split of its own day.
    metrics: dict[str, float] = Field(validation_alias=AliasChoices("metrics", "figures"))
    source: str  # without its credentials; empty where the dataset was pulled, not read
    data_hash: str
    code_hash: str
    boxwright_version: str
    census: Census | None = None
    served: FileName = MODEL  # the file that was judged, and that becomes current.onnx


class Release(Record):
    number: int = Field(ge=1)
    provenance: Provenance
    decision: Decision
    files: dict[FileName, str]  # the SHA-256 of each file in its folder
    format_version: int = FORMAT_VERSION

    @property
    def served_hash(self) -> str:
        return self.files[self.provenance.served]

    @property
    def model_id(self) -> str:
        """As `model.info.id` gives it."""
        return self.served_hash[:ID_DIGITS]


class Switch(Record):
    """A release went live."""

    number: int
    cause: Literal["release", "rollback"]
    time: datetime = Field(default_factory=_now)


class _Versioned(Record):
    format_version: int = FORMAT_VERSION


class Index(_Versioned):
    history: tuple[Switch, ...] = ()
    releases: tuple[Release, ...] = ()
    held: tuple[Decision, ...] = ()

    @classmethod
    def parse(cls, content: bytes, name: str) -> "Index":
        try:
            version = _Versioned.model_validate_json(content).format_version
            require_known_format(name, version, FORMAT_VERSION)
            index = cls.model_validate_json(content)
        except ValidationError:
            raise DamagedIndex(f"{name} is damaged. Restore it from a copy.") from None
        return index.model_copy(update={"format_version": FORMAT_VERSION})

    @property
    def live(self) -> Release | None:
        return self.get(self.history[-1].number) if self.history else None

    @property
    def withdrawn(self) -> set[int]:
        """The releases that a rollback left or stepped over, and that none has restored since."""
        numbers: set[int] = set()
        for before, after in zip(self.history, self.history[1:], strict=False):
            numbers.update(range(after.number + 1, before.number + 1))
            numbers.discard(after.number)
        return numbers

    def leads_over_live(self) -> dict[int, float]:
        """By how much each release that the live one came from scored higher than it.

        Each was compared with the one before on the same images. A forced release starts afresh.
        """
        release, lead, leads = self.live, 0.0, {}
        while release and release.decision.against:
            if not (comparison := release.decision.verdict.comparison):
                break
            lead += comparison.live - comparison.new
            release = self.get(release.decision.against)
            leads[release.number] = lead
        return leads

    def get(self, number: int) -> Release:
        if not 1 <= number <= len(self.releases):
            raise BoxwrightError(f"There is no release {number}. `boxwright releases` lists them.")
        return self.releases[number - 1]

    def previous(self) -> Release:
        """Where a plain rollback goes: the newest good release before the live one."""
        live, withdrawn = self.live, self.withdrawn
        if live is None:
            raise BoxwrightError(NO_RELEASE)
        earlier = [n for n in range(1, live.number) if n not in withdrawn]
        if not earlier:
            raise BoxwrightError(
                f"Release {live.number} is live, and there is no earlier one to go back to. "
                "To choose another, run: boxwright rollback N"
            )
        return self.get(earlier[-1])

    def with_release(self, release: Release) -> "Index":
        history = (*self.history, Switch(number=release.number, cause="release"))
        return self.model_copy(update={"history": history, "releases": (*self.releases, release)})

    def rolled_back_to(self, release: Release) -> "Index":
        switch = Switch(number=release.number, cause="rollback")
        return self.model_copy(update={"history": (*self.history, switch)})

    def continues(self, other: "Index") -> bool:
        """Whether all that happened in `other` happened here too."""
        return self.history[: len(other.history)] == other.history
