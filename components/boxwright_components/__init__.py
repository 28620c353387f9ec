"""Box operations and detectors for PyTorch: batched, and with Triton kernels on CUDA."""

from boxwright_components.boxes.anchors import grid_anchors, multiscale_anchors
from boxwright_components.boxes.coding import decode_offsets, encode_offsets
from boxwright_components.boxes.detection import Detections, select_detections
from boxwright_components.boxes.formats import box_convert
from boxwright_components.boxes.iou import box_iou, generalized_box_iou, paired_giou
from boxwright_components.boxes.matching import match_anchors
from boxwright_components.boxes.multibox import multibox_detection, multibox_prior, multibox_target
from boxwright_components.boxes.nms import batched_nms, nms
from boxwright_components.models.tiny_ssd import TinySSD
from boxwright_components.models.tiny_ssd_loss import tiny_ssd_loss

__all__ = [
    "Detections",
    "TinySSD",
    "batched_nms",
    "box_convert",
    "box_iou",
    "decode_offsets",
    "encode_offsets",
    "generalized_box_iou",
    "grid_anchors",
    "match_anchors",
    "multibox_detection",
    "multibox_prior",
    "multibox_target",
    "multiscale_anchors",
    "nms",
    "paired_giou",
    "select_detections",
    "tiny_ssd_loss",
]
