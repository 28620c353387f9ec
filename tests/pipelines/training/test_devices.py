"""What can be shown of the GPU path without a GPU, and the tests that need one."""

import pytest
import torch

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright_pipelines import evaluate, train
from boxwright_pipelines.augmentation.sizing import InputConfig
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.models import build_model, config_class
from boxwright_pipelines.models.batch import Batch
from boxwright_pipelines.training.devices import DistributedState, choose_device, without_tf32
from boxwright_pipelines.training.resume import ResumeFile, Run
from boxwright_pipelines.training.torchrun import launch_workers
from boxwright_pipelines.training.trainer import Trainer
from tests.projects import write_shapes

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that torch cannot use")


def trainer(name="ssd", device="cpu"):
    backbone = {"backbone": "resnet10t", "strides": (8, 16, 32), "reg_max": 11}
    shape = InputConfig(width=64, height=64, window=(64, 64))
    fields = {"classes": ("a", "b"), "category_ids": (1, 2), "most_objects": 1, "input": shape}
    model = build_model(config_class(name)(model=name, **fields, **backbone))
    return Trainer(model, TrainParams(), torch.ones(2), DistributedState(torch.device(device)))


def batch():
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    boxes = torch.tensor([[[8.0, 8, 40, 40]]] * 2)
    return Batch([pixels], boxes, torch.tensor([[0], [1]]), torch.zeros(2, 1, 4))


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


@no_gpu
def test_a_gpu_that_is_counted_but_cannot_run_a_kernel_is_not_chosen(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # as with too old a driver
    assert choose_device("auto").type == "cpu"
    assert "update the NVIDIA driver" in capsys.readouterr().err
    with pytest.raises(BoxwrightError, match="torch cannot use the GPU"):
        choose_device("cuda")


@no_gpu
def test_the_launcher_counts_gpus_without_starting_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(BoxwrightError, match="more than the 2 GPUs"):
        launch_workers(TrainParams(devices=3), "{}")


def test_a_run_without_a_loss_scale_resumes_with_one():
    first, second = trainer(), trainer()
    first.step(batch(), 0)
    second._scaler = torch.GradScaler("cpu")  # as on a card that has only float16
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second.ema_tensors, first.ema_tensors)
    assert second.step(batch(), 0)[1]


def test_predictions_are_made_without_tf32():
    assert torch.backends.cudnn.allow_tf32
    with without_tf32():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_a_step_reads_no_value_back_to_the_host():
    learner = trainer("classifier")
    with torch.profiler.profile() as profile:
        learner.step(batch(), 0)
    # torch's fused optimizer reads its step counts on a CPU, and only there.
    reads = [
        event for event in profile.events() if event.name in ("aten::item", "aten::is_nonzero")
    ]
    assert not [event for event in reads if event.cpu_parent is None]


def test_all_weights_but_biases_and_norms_decay():
    model = trainer("resnet18_scratch").model
    groups = [group for each in model.optimizers(TrainParams()) for group in each.param_groups]
    decayed = {id(w) for group in groups if group["weight_decay"] for w in group["params"]}
    assert decayed == {id(weight) for weight in model.parameters() if weight.ndim > 1}


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_resumes_on_another_device(tmp_path, first, second):
    before, after, file = trainer("ssd", first), trainer("ssd", second), ResumeFile(tmp_path, "a")
    for _ in range(4):
        before.step(batch().to(torch.device(first)), 0)
    file.save(Run(trainer=before.state_dict()))
    after.load_state_dict(file.load().trainer)
    assert torch.equal(flat(after.model).cpu(), flat(before.model).cpu())
    assert all(after.step(batch().to(torch.device(second)), 0)[1] for _ in range(4))


@pytest.mark.gpu
def test_a_card_with_only_float16_learns(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    learner, same = trainer("ssd", "cuda"), batch().to(torch.device("cuda"))
    losses = [learner.step(same, 0)[0]["loss"].item() for _ in range(80)]
    assert learner.dtype == torch.float16
    assert losses[-1] < 0.7 * losses[0]


@pytest.fixture(scope="module", params=["ssd", "tiny_ssd", "ssd_large"])
def detector(request, tmp_path_factory):
    """Its data, and the result of training it on CUDA."""
    data, model = tmp_path_factory.mktemp("data"), request.param
    write_demo(data, images=140, size=(128, 128), seed=0)
    params = {"model.name": model, "model.image_size": 128, "train.epochs": 30}
    params |= {"train.device": "cuda", "export.fp16": True}
    params |= {"model.weights": "pretrained" if model == "ssd_large" else "none"}
    return data, train(data, tmp_path_factory.mktemp("out"), params)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_detector_learns_on_cuda_and_its_files_score_the_same(detector, device):
    data, trained = detector
    assert trained.metrics["val"]["map50"] > 0.3
    for path in (trained.model_path, trained.model_path.with_suffix(".fp16.onnx")):
        scored = evaluate(path, data, device=device)
        assert scored["map"] == pytest.approx(trained.metrics["test"]["map"], abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_classifier_learns_on_cuda_and_its_file_predicts(tmp_path, device):
    shapes = write_shapes(tmp_path / "shapes", {"disc": 50, "bar": 50})
    params = {"model.name": "resnet18_scratch", "train.epochs": 8, "train.device": "cuda"}
    model = load(train(shapes, tmp_path / "out", params).model_path, device)
    results = model.predict(sorted(shapes.glob("*/1.png")))
    assert [result.label for result in results] == ["bar", "disc"]
