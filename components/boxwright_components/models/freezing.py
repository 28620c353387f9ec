"""Makes a pretrained network cheap to fine-tune, whatever its architecture."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights


@dataclass(frozen=True)
class _Call:
    name: str
    module: nn.Module
    argument: Tensor | None
    result: object


def freeze_early_layers(network: nn.Module, example: Tensor, stride: int) -> None:
    """Freeze all that runs up to the last convolution whose output has at most this stride.

    Those layers hold few weights but most of the pixels, so their backward pass is the dear one.
    Their batch norm is folded into the convolutions, which changes the network's state dict.
    """
    calls = _trace(network, example)
    early = [
        index
        for index, call in enumerate(calls)
        if isinstance(call.module, nn.Conv2d)
        and isinstance(call.result, Tensor)
        and call.result.shape[2] * stride >= example.shape[2]
    ]
    if early:
        _freeze(network, calls, early[-1] + 1)


def freeze_all_layers(network: nn.Module, example: Tensor) -> None:
    """Freeze the whole network, folding its batch norm in."""
    calls = _trace(network, example)
    _freeze(network, calls, len(calls))
    network.requires_grad_(False)


def _freeze(network: nn.Module, calls: list[_Call], count: int) -> None:
    for call in calls[:count]:
        for reader in calls:
            if (
                isinstance(call.module, nn.Conv2d)
                and isinstance(reader.module, nn.BatchNorm2d)
                and reader.argument is call.result
            ):
                _fold(call.module, reader.module)
                # timm's batch norm carries the activation with it.
                network.set_submodule(reader.name, getattr(reader.module, "act", nn.Identity()))
        for parameter in call.module.parameters(recurse=False):
            parameter.requires_grad_(False)


def _fold(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight,
        conv.bias,
        norm.running_mean,
        norm.running_var,
        norm.eps,
        norm.weight,
        norm.bias,
    )


def _trace(network: nn.Module, example: Tensor) -> list[_Call]:
    """The calls of modules that hold weights of their own, in the order in which they finish."""
    names = {m: name for name, m in network.named_modules() if list(m.parameters(recurse=False))}
    calls: list[_Call] = []

    def record(module: nn.Module, arguments: tuple[Tensor, ...], result: object) -> None:
        calls.append(_Call(names[module], module, arguments[0] if arguments else None, result))

    hooks = [module.register_forward_hook(record) for module in names]
    with torch.no_grad():
        network.eval()(example)
    for hook in hooks:
        hook.remove()
    return calls
