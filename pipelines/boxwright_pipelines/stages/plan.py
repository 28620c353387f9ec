"""Validates params.yaml and tells each stage what concerns it. Quick, and without torch."""

import shutil

from ruamel.yaml import YAML

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright_pipelines import models
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.params import Params, load_params
from boxwright_pipelines.datasets.sources.credentials import STASH_NAME, stash_sources
from boxwright_pipelines.datasets.sources.fingerprint import fingerprint
from boxwright_pipelines.models import DEFAULT_MODELS, config_class
from boxwright_pipelines.project import plans
from boxwright_pipelines.project.code_hash import CodeHasher
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.stages.starting_files import starting_files
from boxwright_pipelines.training.starting_hashes import hash_starting_files

_FAMILY_PARTS: dict[str, tuple[str, ...]] = {
    "download": (),
    "augment": ("config.Config",),
    "train": ("network.Model",),
    "evaluate": ("network.Model",),
    "export": ("network.Model",),
    "report": (),
}


def run(project: Project) -> None:
    params = load_params(project.params)
    hasher = CodeHasher(project.state / "code.json")
    code = {stage: _code(hasher, stage, params) for stage in _FAMILY_PARTS}
    hasher.save()
    shape = ModelParams(name=params.model.name, image_size=params.model.image_size)
    stages: list[plans.Plan] = [
        plans.AugmentPlan(code=code["augment"], model=shape, augment=params.augment),
        plans.TrainPlan(
            code=code["train"],
            seed=params.seed,
            model=params.model,
            train=params.train,
            starting_files=_starting_hashes(project, params),
        ),
        plans.EvaluatePlan(
            code=code["evaluate"],
            device=params.train.device,
            cache_gb=params.train.cache_gb,
            detect=params.detect,
        ),
        plans.ExportPlan(code=code["export"], detect=params.detect, export=params.exports),
        plans.ReportPlan(code=code["report"]),
    ]
    if not _download_is_frozen(project):
        _take_from_home(project)
        content = fingerprint(params.data, project.state, project.home)
        _keep_splits(project, params.data)
        data = params.data.model_copy(update={"source": plans.SOURCE_LEFT_OUT})
        stages.append(plans.DownloadPlan(code=code["download"], data=data, content=content))
        sources = stash_sources(params.data.sources, project.state)
        write_atomically(project.planned_source, "\n".join(sources))
    for plan in stages:
        plan.write(project)


def _code(hasher: CodeHasher, stage: str, params: Params) -> str:
    """With the model families that the stage may load, which it does by name."""
    asked = params.model.name
    names = list(DEFAULT_MODELS.values()) if asked == "auto" else [asked]
    if stage == "train" and params.train.unlabelled != 0:
        names += [teacher[0] for name in names if (teacher := config_class(name).teacher)]
    parts = [f"{models.__name__}.{name}.{part}" for name in names for part in _FAMILY_PARTS[stage]]
    return hasher.hash(f"{__package__}.{stage}.run", *parts)


def _starting_hashes(project: Project, params: Params) -> tuple[str, ...]:
    checkpoint, weights = starting_files(project, params.model, params.train)
    for key, path in (("train.start_from", checkpoint), ("model.weights", weights)):
        if path and path.resolve().is_relative_to(project.checkpoint.parent.resolve()):
            raise BoxwrightError(
                f"params.yaml: {key}: DVC deletes {path} before it trains again. "
                "Copy it out of artifacts/ and name the copy."
            )
    return hash_starting_files(checkpoint, weights)


def _take_from_home(project: Project) -> None:
    """An experiment's temporary copy lacks what git does not have."""
    home = Project(project.home)
    for file in (home.splits, home.state / STASH_NAME) if home.root != project.root else ():
        if file.exists():
            project.state.mkdir(exist_ok=True)
            shutil.copy(file, project.root / file.relative_to(home.root))


def _keep_splits(project: Project, params: DataParams) -> None:
    """Start the record of splits from the stored dataset, while DVC has not deleted that yet."""
    home = Project(project.home)
    if project.splits.exists() or not (home.dataset / "dataset.json").exists():
        return
    from boxwright_pipelines.datasets.split_record import record_of, write_record
    from boxwright_pipelines.datasets.store import load_dataset

    if plans.DownloadPlan.path(home).exists():
        params = plans.DownloadPlan.read(home).data
    try:
        write_record(record_of(load_dataset(home.dataset), params), project.splits)
    except BoxwrightError as error:
        raise BoxwrightError(
            f"The splits so far cannot be kept: {error}\n"
            f"Run `dvc checkout {home.dataset}`, or delete that folder to draw them anew."
        ) from None


def _download_is_frozen(project: Project) -> bool:
    """After `dvc freeze download`, a clone works from the pulled dataset without the source."""
    return bool(YAML(typ="safe").load(project.pipeline)["stages"]["download"].get("frozen"))
