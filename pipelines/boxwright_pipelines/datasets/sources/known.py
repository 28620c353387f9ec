"""Datasets that can be asked for by name, and where their authors publish them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None = None


_BCCD_COMMIT = "d272fb14cdff6e473fafeeeba32aba5f560e9e43"  # pins the content
_PIKACHU = "https://apache-mxnet.s3-accelerate.amazonaws.com/gluon/dataset/pikachu"
_D2L = "http://d2l-data.s3-accelerate.amazonaws.com"

KNOWN: dict[str, tuple[Download, ...]] = {
    "bccd": (Download(f"https://github.com/Shenggan/BCCD_Dataset/archive/{_BCCD_COMMIT}.zip"),),
    "pikachu": (
        Download(f"{_PIKACHU}/train.rec", "sha1:e6bcb6ffba1ac04ff8a9b1115e650af56ee969c8"),
        Download(f"{_PIKACHU}/val.rec", "sha1:d6c33f799b4d058e82f2cb5bd9a976f69d72d520"),
    ),
    "bananas": (
        Download(f"{_D2L}/banana-detection.zip", "sha1:5de26c8fce5ccdea9f91267273464dc968d20d72"),
    ),
    "hotdog": (Download(f"{_D2L}/hotdog.zip", "sha1:fba480ffa8aa7e0febbb511d181409f899b9baa5"),),
    "cifar10": (
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
            "md5:c58f30108f718f92721af3b95e74349a",
        ),
    ),
}
DEMO = "demo"
KNOWN_NAMES = (DEMO, *KNOWN)
