import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from ganblot_fast.data import decoding
from ganblot_fast.data.images import find_images, read_all, read_grey, read_mask
from ganblot_fast.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (20, 30), dtype=np.uint8)
DEEP = GREY.astype(np.uint16) * 257
MASK = np.zeros((20, 30), bool)
MASK[8:12, 5:25] = True
WHITE_ON_BLACK = MASK.astype(np.uint8) * 255


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("P", "png"), ("P", "TIF"), ("CMYK", "tif")],
)
def test_every_lossless_file_gives_the_same_picture(tmp_path, mode, suffix):
    Image.fromarray(GREY).convert(mode).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_grey(tmp_path / f"a.{suffix}"), GREY)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (DEEP, {"byteorder": ">", "compression": "lzw"}),
        (GREY / 255, {}),
        (255 - GREY, {"photometric": "miniswhite"}),
        (np.stack([DEEP] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.stack([GREY, GREY // 2]), {"photometric": "minisblack"}),
    ],
)
def test_every_tiff_gives_the_same_picture(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.array_equal(read_grey(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize(
    "values", [GREY[None], np.dstack([GREY] * 3), GREY / 127.5 - 1, GREY.astype(int), DEEP]
)
def test_every_array_gives_the_same_picture(values):
    assert np.array_equal(read_grey(values), GREY)


def test_dark_16_bit_rgba_png_keeps_its_low_byte(tmp_path):
    dark = GREY.astype(np.uint16)
    rgba = np.dstack([dark, dark, dark, np.full_like(dark, 65535)])
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(rgba))
    assert np.abs(read_grey(tmp_path / "a.png").astype(int) - GREY).max() <= 6


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        assert np.array_equal(read_grey(tmp_path / "a.png"), ImageOps.exif_transpose(image))


@pytest.mark.parametrize(("background", "band"), [(200, 0), (20, 255)])
def test_red_saturation_marks_join_their_band(background, band):
    grey = np.where(MASK, band, background).astype(np.uint8)
    marked = np.dstack([grey] * 3)
    marked[9:11, 10:20] = (255, 0, 0)
    assert np.array_equal(read_grey(marked), grey)


def test_every_spelling_of_a_mask():
    labels = Image.fromarray(MASK * np.where(np.arange(30) < 15, 1, 2).astype(np.uint8))
    labels.putpalette([255, 255, 255, 0, 0, 90, 255, 240, 200])
    transparent = np.dstack([np.zeros((20, 30, 3), np.uint8), WHITE_ON_BLACK])
    soft = np.maximum(WHITE_ON_BLACK, np.roll(WHITE_ON_BLACK, 1, axis=0) // 3)
    spellings = [MASK, MASK * 1, MASK * 1.0, WHITE_ON_BLACK, 255 - WHITE_ON_BLACK]
    for spelling in [*spellings, Image.fromarray(~MASK), labels, transparent, soft]:
        assert np.array_equal(read_mask(spelling), MASK)


@pytest.mark.parametrize("level", [0, 255])
def test_blank_mask_is_empty(level):
    assert not read_mask(np.full((8, 8), level, np.uint8)).any()


def test_all_bad_files_are_named_in_one_line(tmp_path):
    for name in ("cut.png", "cut.tif", "good.png"):
        Image.fromarray(GREY).save(tmp_path / name)
    for name in ("cut.png", "cut.tif"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    (tmp_path / "text.jpg").write_text("hello")
    with pytest.raises(InputError, match=r"^3 images .*cut.png.*cut.tif.*text.jpg.*$"):
        read_all(read_grey, find_images(tmp_path))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_pixel_limit(tmp_path, monkeypatch, name):
    Image.fromarray(GREY).save(tmp_path / name)
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="30×20 is over the limit"):
        read_grey(tmp_path / name)


def test_find_images(tmp_path):
    with pytest.raises(InputError, match="no PNG"):
        find_images(tmp_path)
    for name in ("b.PNG", "a/é 1.tif", "._b.PNG", "Thumbs.db", ".cache/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a/é 1.tif", tmp_path / "b.PNG"]
