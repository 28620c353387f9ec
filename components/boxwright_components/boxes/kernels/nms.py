"""Bitmask NMS for a whole batch, with the greedy scan on the device.

Boxes go through in chunks, so that the mask is 2 MB an image at most, however many boxes there
are. A chunk takes three launches:

1. `strike_kernel` marks the boxes that survivors of earlier chunks suppress.
2. `clash_kernel` writes, for each box, one bit for each better box of the chunk that clashes.
3. `scan_kernel` walks the chunk a word of 64 boxes at a time, and appends the survivors.

Each kernel reads an image's length and count from the device and does nothing once it is done.
"""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from boxwright_components.boxes.kernels.iou import iou_of, load_boxes
from boxwright_components.boxes.kernels.launch import launch

WORD = tl.constexpr(64)
CHUNK_WORDS = 64
STRIKE_SPLITS = 16  # programs that share the earlier survivors, to fill the GPU for a lone image
SIZES = ["total", "limit", "start", "words"]  # not to be compiled anew for each value


def suppress(
    boxes: Tensor, labels: Tensor, lengths: Tensor, iou_threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """`suppress_sorted` for float32 boxes."""
    batch, total = labels.shape
    words = min(CHUNK_WORDS, triton.cdiv(total, WORD.value))
    kept, counts = lengths.new_zeros((batch, limit)), lengths.new_zeros(batch)
    struck = lengths.new_zeros((batch, total), dtype=torch.int8)
    bits = lengths.new_empty((batch, words, words * WORD.value))
    candidates = (boxes.contiguous(), labels.contiguous(), float(iou_threshold))
    lengths = lengths.contiguous()
    for start in range(0, total, CHUNK_WORDS * WORD.value):
        state = (lengths, counts, total, limit, start)
        if start:
            grid = (batch, words, STRIKE_SPLITS)
            launch(strike_kernel, grid, *candidates, kept, struck, *state, num_warps=8)
        launch(clash_kernel, (batch, words, words), *candidates, bits, *state, words, num_warps=8)
        launch(
            scan_kernel, (batch,), bits, struck, kept, *state, words, WORDS=CHUNK_WORDS, num_warps=8
        )
    return kept, counts


@triton.jit
def _clashes(boxes, labels, iou_threshold, rival, is_rival, box, is_box):
    """(rivals, boxes): whether the two are of one class and overlap by more than the threshold."""
    rival, is_rival, box, is_box = rival[:, None], is_rival[:, None], box[None, :], is_box[None, :]
    iou = iou_of(load_boxes(boxes, rival, is_rival), load_boxes(boxes, box, is_box))
    rival_label = tl.load(labels + rival, mask=is_rival, other=0)
    return (iou > iou_threshold) & (rival_label == tl.load(labels + box, mask=is_box, other=0))


@triton.jit
def _pack(flags, bit):
    """Flags along the first axis as the bits of an int64."""
    return tl.sum(flags.to(tl.int64) << bit.to(tl.int64), axis=0)


@triton.jit(do_not_specialize=SIZES[:3])
def strike_kernel(boxes, labels, iou_threshold, kept, struck, lengths, counts, total, limit, start):
    image = tl.program_id(0).to(tl.int64)
    length, count = tl.load(lengths + image), tl.load(counts + image)
    first = start + tl.program_id(1) * WORD
    if (first < length) & (count < limit):
        lane = tl.arange(0, WORD)
        box = first + lane
        hits = tl.zeros([WORD, WORD], tl.int32)
        place = tl.program_id(2) * WORD
        while place < count:
            is_rival = place + lane < count
            rival = tl.load(kept + image * limit + place + lane, mask=is_rival, other=0)
            hits |= _clashes(
                boxes + image * total * 4, labels + image * total, iou_threshold,
                rival, is_rival, box, box < length,
            ).to(tl.int32)  # fmt: skip
            place += tl.num_programs(2) * WORD
        # Programs that share a box all write the same value, so their order does not matter.
        tl.store(struck + image * total + box, 1, mask=(tl.max(hits, axis=0) > 0) & (box < length))


@triton.jit(do_not_specialize=SIZES)
def clash_kernel(boxes, labels, iou_threshold, bits, lengths, counts, total, limit, start, words):
    image = tl.program_id(0).to(tl.int64)
    word, rival_word = tl.program_id(1), tl.program_id(2)
    length, count = tl.load(lengths + image), tl.load(counts + image)
    if (rival_word <= word) & (start + word * WORD < length) & (count < limit):
        lane = tl.arange(0, WORD)
        box, rival = start + word * WORD + lane, start + rival_word * WORD + lane
        clashes = _clashes(
            boxes + image * total * 4, labels + image * total, iou_threshold,
            rival, rival < length, box, box < length,
        )  # fmt: skip
        packed = _pack(clashes & (rival[:, None] < box[None, :]), lane[:, None])
        tl.store(bits + ((image * words + rival_word) * words + word) * WORD + lane, packed)


@triton.jit(do_not_specialize=SIZES)
def scan_kernel(
    bits, struck, kept, lengths, counts, total, limit, start, words, WORDS: tl.constexpr
):
    image = tl.program_id(0).to(tl.int64)
    length, count = tl.load(lengths + image), tl.load(counts + image)
    bits += image * words * words * WORD
    lane, rival_word = tl.arange(0, WORD), tl.arange(0, WORDS)[:, None]
    survivors = tl.zeros([WORDS, 1], tl.int64)  # of this chunk, a bit each
    word = tl.zeros([], tl.int32)
    while (word < words) & (start + word * WORD < length) & (count < limit):
        box = start + word * WORD + lane
        column = bits + word * WORD + lane
        earlier = tl.load(column[None, :] + rival_word * words * WORD, rival_word < word, other=0)
        alive = tl.load(struck + image * total + box, mask=box < length, other=1) == 0
        alive &= tl.max(((earlier & survivors) != 0).to(tl.int32), axis=0) == 0
        within = tl.load(column + word * words * WORD)
        settled = _settle(alive, within, lane)
        alive &= (within & settled) == 0

        survivors = tl.where(rival_word == word, settled, survivors)
        place = count + tl.cumsum(alive.to(tl.int32), axis=0) - 1
        tl.store(kept + image * limit + place, box.to(tl.int64), mask=alive & (place < limit))
        count += tl.sum(alive.to(tl.int32), axis=0)
        word += 1
    tl.debug_barrier()  # every warp has read the old count
    tl.store(counts + image, tl.minimum(count, limit))


@triton.jit
def _settle(alive, within, lane):
    """The bits of a word's survivors: the fixed point of "no earlier survivor clashes"."""
    previous = tl.zeros([], tl.int64)
    survivors = _pack(alive, lane)
    while survivors != previous:
        previous = survivors
        survivors = _pack(alive & ((within & previous) == 0), lane)
    return survivors
