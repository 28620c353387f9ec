import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from boxwright.decoding import MAX_PIXELS, open_image
from boxwright.images import ImageError, Resized, fit_image, load_image, probe_image
from tests.deploy.onnx_models import picture

pytestmark = pytest.mark.filterwarnings(
    "ignore::PIL.Image.DecompressionBombWarning", "ignore::UserWarning:PIL.TiffImagePlugin"
)

LOADERS = [load_image, probe_image, lambda source: fit_image(source, 16, 12)]

# How a camera that records each orientation stores an upright image, from the EXIF standard.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encoded(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_photo_is_turned_upright_exactly_once(orientation, kind):
    upright = picture((192, 128), red=(0, 0, 96, 64), blue=(96, 96, 192, 128))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(upright)))
    content = encoded(
        stored, kind, exif=exif.tobytes(), **{"quality": 95} if kind != "TIFF" else {}
    )

    assert probe_image(content).width == 192
    for source in (content, Image.open(io.BytesIO(content)), load_image(content)):
        assert difference(load_image(source), upright) < 3
        fitted = fit_image(source, 48, 16)
        assert (fitted.width, fitted.height) == (192, 128)
        assert difference(fitted.pixels, fit_image(upright, 48, 16).pixels) < 3


def test_damaged_exif_leaves_the_image_as_stored():
    content = encoded(picture(), "JPEG", exif=b"Exif\0\0not a TIFF header")
    assert load_image(content).size == (64, 48)


def see_through_palette():
    image = Image.new("P", (32, 24))
    image.putpalette([9, 9, 9])
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (32, 24), 90), "JPEG", (90, 90, 90)),
        (Image.new("1", (32, 24), 1), "BMP", (255, 255, 255)),
        (Image.new("I;16", (32, 24), 100 * 257), "PNG", (100, 100, 100)),
        (Image.fromarray(np.full((24, 32), 100 * 257, ">u2")), "TIFF", (100, 100, 100)),
        (Image.new("F", (32, 24), 0.2), "TIFF", (51, 51, 51)),
        (Image.new("RGB", (32, 24), (255, 0, 0)).quantize(), "GIF", (255, 0, 0)),
        (see_through_palette(), "PNG", (255, 255, 255)),
        (Image.new("RGBA", (32, 24), (0, 0, 255, 128)), "PNG", (127, 127, 255)),
        (Image.new("LA", (32, 24), (0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (32, 24), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGB", (32, 24), (10, 200, 30)), "WEBP", (10, 200, 30)),
    ],
)
def test_every_pixel_format_gives_the_colour_that_a_viewer_shows(tmp_path, image, kind, colour):
    path = tmp_path / "写真 صورة.jpg"  # whatever the content is
    path.write_bytes(encoded(image, kind))
    assert probe_image(path).width == 32
    assert difference(load_image(path), colour) < 2
    assert difference(fit_image(path, 8, 6).pixels, colour) < 2


def test_grey_values_without_a_known_white_are_refused():
    with pytest.raises(ImageError, match="outside 0 to 1"):
        load_image(encoded(Image.new("F", (8, 8), 300.0), "TIFF"))


@pytest.mark.parametrize("seed", range(12))
def test_a_jpeg_fits_alike_as_file_bytes_and_array(tmp_path, seed):
    size = np.random.default_rng(seed).integers(20, 700, 2)
    path = tmp_path / "photo.jpg"
    Image.fromarray(noise(40, 30, seed)).resize(tuple(size)).convert("L").save(path)
    from_file = fit_image(path, 64, 48).pixels
    assert from_file.shape == (48, 64, 3)
    assert np.array_equal(from_file, fit_image(path.read_bytes(), 64, 48).pixels)
    assert difference(from_file, fit_image(np.asarray(load_image(path)), 64, 48).pixels) < 0.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [129, 257, 513, 1001])
def test_fitting_keeps_an_edge_in_place_whatever_the_size(kind, side):
    edge = round(side * 0.9)
    image = picture((side, side), red=(0, 0, edge, side)).getchannel("R")
    lit = fit_image(encoded(image, kind), 64, 64).pixels[32, :, 0].sum() / 255
    assert lit == pytest.approx(64 * edge / side, abs=0.1)


@pytest.mark.parametrize("side", [100, 200, 1500])
def test_fine_stripes_fit_to_grey_and_not_to_a_moire(side):
    stripes = np.tile(np.array([0, 255], np.uint8), (side, side // 2))
    assert difference(fit_image(stripes, 23, 23).pixels, 127.5) < 6


def test_the_callers_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(encoded(picture((640, 480)), "JPEG")))
    fit_image(image, 64, 48)
    load_image(image).paste("white", (0, 0, 9, 9))
    assert (image.size, image.getpixel((0, 0))) == ((640, 480), (0, 0, 0))
    assert "jfif" in image.info


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.97])
def test_a_truncated_file_is_an_error(loader, kind, share):
    content = encoded(Image.fromarray(noise(96, 64)), kind)
    with pytest.raises(ImageError):
        loader(content[: int(len(content) * share)])


@pytest.mark.parametrize("loader", LOADERS)
def test_an_image_past_the_limit_is_refused_from_its_header(loader):
    for side in (16_000, 60_000):
        with pytest.raises(ImageError, match=f"limit of {MAX_PIXELS:,} pixels"):
            loader(f"P6 {side} {side} 255 ".encode())


def test_a_200_megapixel_photo_is_within_the_limit():
    with pytest.raises(ImageError, match="truncated"):
        probe_image(b"P4 16320 12240 ")


@pytest.mark.parametrize("array", [np.zeros((8, 8, 3), int), np.zeros((3, 8, 8), np.uint8)])
def test_an_array_of_unknown_depth_or_with_channels_first_is_refused(array):
    with pytest.raises(ImageError, match=r"pass uint8 \(height, width, 3\)"):
        load_image(array)


def test_a_missing_file_gives_the_systems_own_words(tmp_path):
    with pytest.raises(ImageError, match=r"^No such file or directory$"):
        load_image(tmp_path / "gone.jpg")


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_part_of_a_resized_image_is_that_part_of_the_whole(orientation, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encoded(Image.fromarray(noise(203, 157)).convert(mode), "PNG", exif=exif.tobytes())
    with open_image(content) as image:
        part = Resized(image, (70, 60)).crop((11, 15, 50, 60))
    assert difference(part, fit_image(content, 70, 60).pixels[15:60, 11:50]) < 0.05


def colour_png(values):
    """Pillow writes no 16-bit colour."""
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def colour_tiff(values, compression):
    height, width, bands = values.shape
    data = values.astype("<u2").tobytes()
    data = zlib.compress(data) if compression == 8 else data
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2, 273: 8, 277: bands}
    tags |= {278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


@pytest.mark.parametrize(
    ("save", "black", "step", "grey"),
    [
        (lambda v: encoded(Image.fromarray(v.astype(np.uint16)), "PNG"), 0, 16, True),
        (lambda v: encoded(Image.fromarray(v.astype(np.uint16)), "TIFF"), 29_000, 3, True),
        (lambda v: encoded(Image.fromarray(v.astype(np.float32)), "TIFF"), -20, 0.25, True),
        (lambda v: v.astype(np.int16), -1000, 8, True),
        (lambda v: v, 15, 0.1, False),
        (colour_png, 29_000, 3, False),
        (lambda v: colour_tiff(v, 1), 0, 16, False),
        (lambda v: colour_tiff(v, 8), 0, 16, False),
    ],
)
def test_a_deep_image_in_its_range_is_the_8_bit_image(save, black, step, grey, monkeypatch):
    monkeypatch.setattr("boxwright.images._BAND_PIXELS", 900)
    plain = noise(90, 70)[..., 0] if grey else noise(90, 70)
    source = save(black + plain.astype(float) * step)
    span = probe_image(source).value_range
    assert span == pytest.approx((black, black + 255 * step))
    assert difference(load_image(source, span), load_image(plain)) == 0
    assert difference(fit_image(source, 20, 15, span).pixels, fit_image(plain, 20, 15).pixels) == 0
    assert difference(load_image(plain, span), load_image(plain)) == 0
    assert probe_image(plain).value_range is None


def test_hot_pixels_and_missing_values_do_not_widen_a_range():
    values = np.tile(np.linspace(20, 40, 100, dtype=np.float32), (100, 1))
    values[0, :2], values[1], values[2] = (5000, -300), np.nan, np.finfo(np.float32).min
    assert probe_image(values).value_range == (20, 40)
    assert np.asarray(load_image(values, (20, 40)))[:3, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("size", [(30, 20), (401, 302)])
def test_the_digest_follows_the_pixels_and_not_the_file(mode, size):
    image = Image.fromarray(noise(*size)).convert(mode)
    jpeg = encoded(image, "JPEG")
    decoded = load_image(jpeg)
    same = [jpeg, encoded(image, "JPEG", comment=b"x"), encoded(decoded, "PNG"), decoded]
    assert len({probe_image(source).digest for source in same}) == 1
    changed = np.array(decoded)
    changed[3, 3] ^= 1
    assert probe_image(changed).digest != probe_image(jpeg).digest


def test_formats_that_are_not_read_are_named_with_the_remedy():
    with pytest.raises(ImageError, match=r"HEIC.*Convert it to JPEG"):
        load_image(b"\0\0\0\x1cftypheic\0\0\0\0mif1heicmiaf")
    for bands in (5, 13):
        with pytest.raises(ImageError, match=f"{bands} bands of 16 bits.*Save"):
            load_image(colour_tiff(np.zeros((4, 4, bands)), 1))


def test_importing_leaves_pillow_and_the_warnings_as_they_were():
    script = """
import warnings, numpy, onnxruntime, PIL.Image
state = lambda: (PIL.Image.MAX_IMAGE_PIXELS, list(warnings.filters))
before = state()
import boxwright.predictor
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pillows_own_size_limit_neither_binds_nor_changes(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for kind in ("JPEG", "PNG", "TIFF"):
        assert load_image(encoded(picture(), kind)).size == (64, 48)
    assert Image.MAX_IMAGE_PIXELS == 100
