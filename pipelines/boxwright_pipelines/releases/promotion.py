"""From a built model to a release, or to the reason why there is none."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import boxwright
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.candidate import (
    INT8_MODEL,
    candidate_files,
    describe_candidate,
    planned_targets,
)
from boxwright_pipelines.releases.gate import Contender, judge
from boxwright_pipelines.releases.records import (
    Decision,
    Identity,
    Index,
    Provenance,
    Release,
    Verdict,
)
from boxwright_pipelines.releases.store import CHECKPOINT, Store
from boxwright_pipelines.training.lineage import trained_on


@dataclass(frozen=True)
class Outcome:
    """Where the built model stands. It reads the same on every run until something changes."""

    is_live: bool
    headline: str
    details: tuple[str, ...]
    is_news: bool  # whether this run decided it

    def __str__(self) -> str:
        return "\n  ".join([self.headline, *self.details])


def promote(
    project: Project, dataset: Dataset, rules: ReleaseParams, force: bool = False
) -> Outcome:
    """Release the built model if it passes the gate. `force` leaves the floors and targets."""
    store = Store(project)
    provenance, case = _describe(project, dataset, rules)
    while True:
        with store.locked() as index:
            live = index.live
        if settled := _settled(index, provenance.identity, case, force):
            return settled

        # Scoring takes a while, and a rollback must not have to wait for it.
        new = _contender(provenance, project.export, project.checkpoint, project.plans)
        rival = _live(store, live, index) if live and not force else None
        verdict = judge(dataset, new, rival, rules, force)
        if rules.int8 and provenance.served != INT8_MODEL:
            note = "The INT8 file failed its check at export, so the float file stands in for it."
            verdict = verdict.model_copy(update={"notes": (*verdict.notes, note)})
        decision = Decision(verdict=verdict, case=case, against=live.number if live else None)

        with store.locked() as now:
            if now.history != index.history:
                continue
            if not verdict.passed:
                store.hold(decision)
                return _held(verdict, live, is_news=True)
            release = store.publish(candidate_files(project), provenance, decision)
            return _released(release, is_news=True)


def is_settled(project: Project, dataset: Dataset, rules: ReleaseParams) -> bool:
    """Whether `promote` would only repeat an earlier outcome."""
    provenance, case = _describe(project, dataset, rules)
    return _settled(Store(project).read(), provenance.identity, case, force=False) is not None


def _describe(project: Project, dataset: Dataset, rules: ReleaseParams) -> tuple[Provenance, str]:
    """The built model, and a hash of all that its verdict rests on.

    The live release is no part of that: a rollback must not let in a model that was held before.
    """
    provenance = describe_candidate(project, dataset, rules.int8)
    bar = rules.model_dump_json(exclude={"keep", "remote_folder", "notify"})
    targets = planned_targets(project.plans, provenance.classes)
    case = f"{provenance.identity.behaviour} {dataset.digest} {bar} {targets}"
    return provenance, hashlib.sha256(case.encode()).hexdigest()


def _settled(index: Index, identity: Identity, case: str, force: bool) -> Outcome | None:
    """The outcome, if it is known without scoring."""
    live = index.live
    if live and live.provenance.identity.behaviour == identity.behaviour:
        if live.decision.case == case:
            return _released(live, is_news=False)
        detail = "What has changed since then made no difference to the model."
        return Outcome(True, f"This model is live as release {live.number}", (detail,), False)
    if force:
        return None
    if live and (release := _rolled_back(index, identity, live)):
        reason = (
            f"It is the model of release {release.number}, which was rolled back. "
            f"`boxwright rollback {release.number}` restores that."
        )
        return _held(Verdict(passed=False, reason=reason), live, is_news=False)
    for decision in reversed(index.held):
        if decision.case == case:
            return _held(decision.verdict, live, is_news=False)
    # After `rollback N` to a later release, the one that was live is neither withdrawn nor new.
    for release in index.releases:
        if release.decision.case == case and index.history[-1].cause == "rollback":
            reason = f"It is the model of release {release.number}, which a rollback replaced."
            return _held(Verdict(passed=False, reason=reason), live, is_news=False)
    return None


def _rolled_back(index: Index, identity: Identity, live: Release) -> Release | None:
    """New thresholds do not make rolled-back weights a new model, unless those are also live."""
    weights_are_live = identity.weights == live.provenance.identity.weights
    for release in map(index.get, sorted(index.withdrawn, reverse=True)):
        other = release.provenance.identity
        if other.behaviour == identity.behaviour:
            return release
        if other.weights == identity.weights and not weights_are_live:
            return release
    return None


def _contender(provenance: Provenance, models: Path, checkpoint: Path, plans: Path) -> Contender:
    # INT8 is served to CPUs, and a GPU would round it differently.
    device = "cpu" if provenance.served == INT8_MODEL else "auto"
    return Contender(
        boxwright.load(models / provenance.served, device),
        trained_on(checkpoint),
        provenance.identity.weights,
        planned_targets(plans, provenance.classes),
        provenance.census,
    )


def _live(store: Store, release: Release, index: Index) -> Contender:
    if not store.is_whole(release):
        raise store.absence(release)
    folder = store.folder(release.number)
    contender = _contender(release.provenance, folder, folder / CHECKPOINT, folder / "plan")
    return replace(contender, leads=index.leads_over_live())


def _released(release: Release, is_news: bool) -> Outcome:
    verdict = release.decision.verdict
    headline = f"Released: this model is live as release {release.number}"
    return Outcome(True, headline, (verdict.reason, *verdict.notes), is_news)


def _held(verdict: Verdict, live: Release | None, is_news: bool) -> Outcome:
    standing = f"release {live.number} stays live" if live else "no model is live yet"
    return Outcome(False, f"Held back: {standing}", (verdict.reason, *verdict.notes), is_news)
