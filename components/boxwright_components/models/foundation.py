"""Frozen foundation models as a detector's backbone. Weights come from the caller.

DINOv2 (Oquab et al., 2023) knows what things are. DETR (Carion et al., 2020) has learned on COCO
where objects end. Both take normalised (B, 3, H, W) images whose sides are multiples of 32, and
give (B, H / stride, W / stride, channels) maps.
"""

import math
from collections.abc import Mapping
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boxwright_components.models.backbone import Normalize
from boxwright_components.models.freezing import freeze_all_layers

DINO_NAME = "vit_small_patch14_dinov2.lvd142m"
# timm resamples the patches' kernel, so that the map has a stride of 16 as DETR's has.
DINO_OPTIONS: dict[str, Any] = {"patch_size": 16, "img_size": 37 * 16}
DINO_BLOCKS = (8, 11)  # whose outputs are kept

MAP_STRIDES = (8, 16, 32, 16)
MAP_CHANNELS = (256, 512, 512, 768)


class FoundationFeatures(nn.Module):
    """(B, 3, H, W) RGB values from 0 to 255 to maps of `MAP_STRIDES` and `MAP_CHANNELS`."""

    def __init__(self, dino: nn.Module, detr_weights: Mapping[str, Tensor] | None) -> None:
        super().__init__()
        self.normalize = Normalize(dino)  # ImageNet's, as DETR's is
        self.detr = DetrFeatures(detr_weights)
        self.dino = DinoFeatures(dino)
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        images = self.normalize(images)
        return self.detr(images) + self.dino(images)


class DinoFeatures(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> list[Tensor]:
        vit = self.vit
        patches = vit.patch_embed.proj(images)
        batch, _, rows, columns = patches.shape
        grid = vit.pos_embed[:, 1:].transpose(1, 2).unflatten(2, vit.patch_embed.grid_size)
        patches = patches + F.interpolate(grid, (rows, columns), mode="bicubic").to(patches.dtype)
        first = (vit.cls_token + vit.pos_embed[:, :1]).expand(batch, -1, -1)
        tokens, kept = torch.cat([first, patches.flatten(2).transpose(1, 2)], 1), []
        for index, block in enumerate(vit.blocks):
            q, k, v = block.attn.qkv(block.norm1(tokens)).chunk(3, 2)
            tokens = tokens + block.ls1(block.attn.proj(attend(q, k, v, block.attn.num_heads)))
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
            if index in DINO_BLOCKS:
                kept.append(vit.norm(tokens)[:, 1:])
        return [torch.cat(kept, 2).reshape(batch, rows, columns, -1)]


class DetrFeatures(nn.Module):
    """DETR's ResNet-50 and encoder, from the tensors of `facebook/detr-resnet-50`.

    Each of the ResNet's wide maps is given as the next stage's first convolution reads it. That
    takes half the room or less, and unlike a PCA it does not depend on the data.
    """

    def __init__(self, weights: Mapping[str, Tensor] | None) -> None:
        super().__init__()
        self.resnet: Any = timm.create_model("resnet50", num_classes=0)
        self.input_projection = nn.Conv2d(2048, 256, 1)
        self.encoder = nn.ModuleList(_EncoderLayer() for _ in range(6))
        parts = {
            "model.backbone.conv_encoder.model.": self.resnet,
            "model.input_projection.": self.input_projection,
            "model.encoder.layers.": self.encoder,
        }
        for prefix, part in parts.items() if weights else ():
            assert weights
            own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
            part.load_state_dict(own)
        freeze_all_layers(self.resnet, torch.zeros(1, 3, 32, 32))

    def forward(self, images: Tensor) -> list[Tensor]:
        resnet = self.resnet
        c3 = resnet.layer2(resnet.layer1(resnet.maxpool(resnet.act1(resnet.conv1(images)))))
        c4 = resnet.layer3(c3)
        c5 = self.input_projection(resnet.layer4(c4)).permute(0, 2, 3, 1)
        tokens, positions = c5.flatten(1, 2), _sine_positions(c5)
        for layer in self.encoder:
            tokens = layer(tokens, positions)
        return [
            resnet.layer3[0].conv1(c3).permute(0, 2, 3, 1),
            resnet.layer4[0].conv1(c4).permute(0, 2, 3, 1),
            torch.cat([c5, tokens.reshape(c5.shape)], 3),
        ]


class _EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict({name: nn.Linear(256, 256) for name in names})
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(256), nn.LayerNorm(256)
        self.fc1, self.fc2 = nn.Linear(256, 2048), nn.Linear(2048, 256)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        query, key, value, out = self.self_attn.values()
        placed = tokens + positions
        tokens = tokens + out(attend(query(placed), key(placed), value(tokens), heads=8))
        tokens = self.self_attn_layer_norm(tokens)
        return self.final_layer_norm(tokens + self.fc2(self.fc1(tokens).relu()))


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Multi-head attention over (B, tokens, channels)."""
    width = int(query.shape[2]) // heads
    if query.is_cuda:
        split = (each.unflatten(2, (heads, width)).transpose(1, 2) for each in (query, key, value))
        return F.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)
    # A head at a time fits a CPU's cache, and takes under half the time of torch's fused kernel.
    by_head = zip(
        *(each.split(width, 2) for each in (query * width**-0.5, key, value)), strict=True
    )
    return torch.cat([(q @ k.transpose(1, 2)).softmax(2) @ v for q, k, v in by_head], 2)


def _sine_positions(cells: Tensor) -> Tensor:
    """DETR's (rows x columns, 256) position embedding for a (B, rows, columns, 256) map."""
    _, rows, columns, _ = cells.shape
    frequencies = 2 * math.pi * 10_000 ** (torch.arange(64, device=cells.device) / -64)

    def along(count: int) -> Tensor:
        angles = ((torch.arange(count, device=cells.device) + 1) / count)[:, None] * frequencies
        return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)

    y, x = along(rows)[:, None].expand(-1, columns, -1), along(columns).expand(rows, -1, -1)
    return torch.cat([y, x], 2).flatten(0, 1).to(cells.dtype)
