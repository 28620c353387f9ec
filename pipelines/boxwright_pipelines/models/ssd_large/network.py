"""How `ssd_large` is built and how it learns."""

from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from boxwright.errors import BoxwrightError
from boxwright_components.models.foundation import DINO_NAME, DINO_OPTIONS, FoundationFeatures
from boxwright_components.models.refiner import BoxRefiner, RefinerSize
from boxwright_components.models.ssd import SSDOutput
from boxwright_components.models.ssd_large import FINE_CHANNELS, STRIDES, LargeSSD
from boxwright_components.models.ssd_loss import ANCHORS_PER_BOX
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.shards import ResizedImages
from boxwright_pipelines.augmentation.sizing import in_cells
from boxwright_pipelines.config.train import Effort
from boxwright_pipelines.models.backbones import hub_weights, load_timm
from boxwright_pipelines.models.base import to_images
from boxwright_pipelines.models.batch import BatchSource, ImageBatches
from boxwright_pipelines.models.dense import DenseDetector
from boxwright_pipelines.models.ssd_large.cache import FeatureCache
from boxwright_pipelines.models.ssd_large.config import Config
from boxwright_pipelines.models.ssd_large.views import FeatureBatches, compute_views

# By the name of its file in a folder that `model.weights` names: the Hub's repository.
WEIGHTS = {"dinov2.safetensors": f"timm/{DINO_NAME}", "detr.safetensors": "facebook/detr-resnet-50"}
LOCAL_WEIGHTS = (
    "To do without the Hub, set model.name to ssd_large and model.weights to a folder that holds "
    + " and ".join(f"{repository}'s weights as {name}" for name, repository in WEIGHTS.items())
    + "."
)
CALIBRATION_IMAGES = 32
REFINER = RefinerSize(channels=32, across=9, along=6)
MIN_REFINED, MAX_REFINED = 300, 3000


class Model(DenseDetector[Config]):
    learning_rate = 6e-3
    weight_decay = 0.15
    network: LargeSSD
    _cache: FeatureCache | None = None

    def build(self, weights: str) -> nn.Module:
        config = self.config
        network = LargeSSD(
            _backbone(weights), len(config.classes), config.reg_max, config.context_blocks
        )
        network.refiner = BoxRefiner(FINE_CHANNELS, REFINER)
        return network

    @property
    def refined(self) -> int:
        return min(max(MIN_REFINED, ANCHORS_PER_BOX * self.config.most_objects), MAX_REFINED)

    @property
    def voting_strides(self) -> tuple[int, ...]:
        return STRIDES

    def use_cache(self, folder: Path, gigabytes: float) -> None:
        self._cache = FeatureCache(self.network.backbone, folder, gigabytes)

    def head_outputs(self, inputs: Sequence[Tensor]) -> SSDOutput:
        if len(inputs) > 1:
            return self.network(inputs, self.config.input.window)
        return self.network(self._maps(inputs[0]))

    def batch_source(self, augmenter: Augmenter, effort: Effort) -> BatchSource:
        """A GPU computes the features of each augmented batch, which a CPU is too slow for."""
        images, projections = augmenter.images, self.network.projections
        assert isinstance(images, ResizedImages)
        if (projections[0].std == 1).all():  # a fine-tuned model keeps its earlier scales
            self._calibrate(images)
        if not self._cache or self._device.type != "cpu":
            return ImageBatches(augmenter)
        views = compute_views(images, augmenter.policy, effort, self._cache)
        dtype = self._cache.dtype
        padding = [projection.mean.to(dtype) for projection in projections]
        return FeatureBatches(
            views, augmenter.policy, augmenter.window, augmenter.seed, dtype, padding
        )

    @property
    def _device(self) -> torch.device:
        return self.network.upsample.weight.device

    @torch.no_grad()
    def _maps(self, pixels: Tensor) -> Sequence[Tensor]:
        if not self._cache or pixels.is_cuda:
            return self.network.backbone(to_images(pixels))
        by_image = [self._cache.maps(image) for image in pixels.numpy()]
        return [torch.stack(maps) for maps in zip(*by_image, strict=True)]

    def _calibrate(self, images: ResizedImages) -> None:
        config, cells = images.config, []
        for sample in images.samples[:: -(-len(images) // CALIBRATION_IMAGES)]:
            pixels = images.decode(sample, in_cells(config.size_of(sample)))
            tile = torch.tensor(pixels[None, : config.height, : config.width], device=self._device)
            cells.append([each.flatten(0, 2)[::7].clone() for each in self._maps(tile)])
        for projection, parts in zip(
            self.network.projections, zip(*cells, strict=True), strict=True
        ):
            projection.calibrate(torch.cat(parts))


def _backbone(weights: str) -> FoundationFeatures:
    if weights == "none":
        return FoundationFeatures(timm.create_model(DINO_NAME, **DINO_OPTIONS), None)
    dino, detr = (
        hub_weights(repository, LOCAL_WEIGHTS) if weights == "pretrained" else f"{weights}/{name}"
        for name, repository in WEIGHTS.items()
    )
    try:
        return FoundationFeatures(
            load_timm(DINO_NAME, {"file": dino}, DINO_OPTIONS), load_file(detr)
        )
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        raise BoxwrightError(
            f"params.yaml: model.weights: {dino} or {detr} is missing or holds other weights.\n"
            + LOCAL_WEIGHTS
        ) from error
