import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from boxwright import images
from boxwright.images import ImageError, fit_image, load_image, verify_image
from tests.deploy.onnx_models import picture

pytestmark = pytest.mark.filterwarnings(
    "ignore::PIL.Image.DecompressionBombWarning", "ignore::UserWarning:PIL.TiffImagePlugin"
)

LOADERS = [load_image, verify_image, lambda source: fit_image(source, 16, 12)]

# How a camera that records each orientation stores an upright picture, from the EXIF standard.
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

    assert verify_image(content) == (192, 128)
    for source in (content, Image.open(io.BytesIO(content)), load_image(content)):
        assert difference(load_image(source), upright) < 3
        fitted = fit_image(source, 48, 16)
        assert (fitted.width, fitted.height) == (192, 128)
        assert difference(fitted.pixels, fit_image(upright, 48, 16).pixels) < 3


def test_damaged_exif_leaves_the_picture_as_stored():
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
    assert verify_image(path) == (32, 24)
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
        with pytest.raises(ImageError, match=f"limit of {images.MAX_PIXELS:,} pixels"):
            loader(f"P6 {side} {side} 255 ".encode())


def test_a_200_megapixel_photo_is_within_the_limit():
    with pytest.raises(ImageError, match="truncated"):
        verify_image(b"P4 16320 12240 ")


@pytest.mark.parametrize("array", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8)])
def test_an_array_of_floats_or_with_channels_first_is_refused(array):
    with pytest.raises(ImageError, match=r"pass uint8 \(height, width, 3\)"):
        load_image(array)


def test_a_missing_file_gives_the_systems_own_words(tmp_path):
    with pytest.raises(ImageError, match=r"^No such file or directory$"):
        load_image(tmp_path / "gone.jpg")
