"""Evaluates a checkpoint, on the device that trained it."""

from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.results import evaluate_model
from boxwright_pipelines.lifetime import keeping_freed_memory
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.devices import choose_device
from boxwright_pipelines.training.torch_model import TorchModel


@keeping_freed_memory()
def evaluate_checkpoint(
    artifacts: Artifacts, detect: DetectParams, device: str, cache_gb: float
) -> None:
    model = load_checkpoint(artifacts.checkpoint).to(choose_device(device))
    model.use_cache(artifacts.features, cache_gb)
    dataset = load_dataset(artifacts.dataset)
    evaluate_model(TorchModel(model, detect), dataset, detect, artifacts, model.config.label_search)
