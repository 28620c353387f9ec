"""Validates params.yaml and tells each stage what concerns it. Quick, and without torch."""

import shutil

from ruamel.yaml import YAML

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.params import Params, load_params
from boxwright_pipelines.datasets.sources.credentials import STASH_NAME, stash_credentials
from boxwright_pipelines.datasets.sources.fingerprint import fingerprint
from boxwright_pipelines.datasets.sources.listing import hash_file
from boxwright_pipelines.project import plans
from boxwright_pipelines.project.code_hash import code_hash
from boxwright_pipelines.project.paths import Project


def run(project: Project) -> None:
    params = load_params(project.params)
    shape = ModelParams(name=params.model.name, image_size=params.model.image_size)
    stages: list[plans.Plan] = [
        plans.AugmentPlan(code=_code("augment"), model=shape, augment=params.augment),
        plans.TrainPlan(
            code=_code("train"),
            seed=params.seed,
            model=params.model,
            train=params.train,
            starting_files=_starting_files(project, params),
        ),
        plans.EvaluatePlan(
            code=_code("evaluate"), device=params.train.device, detect=params.detect
        ),
        plans.ExportPlan(code=_code("export"), detect=params.detect, export=params.export),
        plans.ReportPlan(code=_code("report")),
    ]
    if not _download_is_frozen(project):
        _take_from_home(project)
        content = fingerprint(params.data, project.state, project.home)
        _keep_splits(project, params.data)
        data = params.data.model_copy(update={"source": plans.SOURCE_LEFT_OUT})
        stages.append(plans.DownloadPlan(code=_code("download"), data=data, content=content))
        sources = (stash_credentials(source, project.state) for source in params.data.sources)
        write_atomically(project.planned_source, "\n".join(sources))
    for plan in stages:
        plan.write(project)


def _code(stage: str) -> str:
    return code_hash(f"{__package__}.{stage}")


def _starting_files(project: Project, params: Params) -> tuple[str, ...]:
    files = {
        "train.start_from": plans.starting_checkpoint(project, params.train),
        "model.weights": plans.weights_file(project.root, params.model),
    }
    hashes = []
    for key, path in files.items():
        if path is None:
            continue
        if not path.is_file():
            raise BoxwrightError(f"params.yaml: {key}: there is no file {path}.")
        if path.resolve().is_relative_to(project.checkpoint.parent.resolve()):
            raise BoxwrightError(
                f"params.yaml: {key}: DVC deletes {path} before it trains again. "
                "Copy it out of artifacts/ and name the copy."
            )
        hashes.append(hash_file(path))
    return tuple(hashes)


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
