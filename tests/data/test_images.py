import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy import ndimage

from ganblot_fast.data import decoding, images
from ganblot_fast.data.images import find_images, looks_like_mask, read_all, read_grey, read_mask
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
        (DEEP, {"bigtiff": True, "tile": (16, 16), "compression": "zlib", "predictor": True}),
        (GREY / 255, {}),
        (np.float32(GREY / 255), {"byteorder": ">"}),
        (1 - GREY / 255, {"photometric": "miniswhite"}),
        (np.int16(DEEP.astype(int) - 32768), {}),
        (GREY.astype(np.uint16) << 8, {}),
        (np.dstack([DEEP * 0] * 3 + [~DEEP]), {"photometric": "separated"}),
        (np.dstack([GREY] * 3 + [GREY // 2]), {"photometric": "rgb", "extrasamples": [0]}),
        (np.dstack([GREY * 0] * 3 + [~GREY]), {"photometric": "rgb", "extrasamples": [1]}),
        (np.dstack([GREY, ~GREY]), {"photometric": "minisblack", "extrasamples": [0]}),
        (np.dstack([GREY * 0, GREY * 0, GREY]), {"photometric": "rgb"}),
        (255 - GREY, {"photometric": "miniswhite"}),
        (np.stack([DEEP] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.stack([GREY, GREY // 2]), {"photometric": "minisblack"}),
    ],
)
def test_every_tiff_gives_the_same_picture(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.array_equal(read_grey(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize("mode", ["YCbCr", "LAB"])
def test_other_colour_spaces(tmp_path, mode):
    Image.fromarray(GREY).convert("RGB").convert(mode).save(tmp_path / "a.tif")
    assert np.abs(read_grey(tmp_path / "a.tif").astype(int) - GREY).max() <= 1


def test_four_bit_tiff_after_a_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GREY[::4, ::4], subfiletype=1)
        tiff.write(GREY >> 4, bitspersample=4)
    assert np.array_equal(read_grey(tmp_path / "a.tif"), (GREY >> 4) * 17)


def test_content_decides_the_format(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.tif", format="PNG")
    tifffile.imwrite(tmp_path / "a.png", np.dstack([DEEP] * 3), photometric="rgb")
    assert all(np.array_equal(read_grey(file), GREY) for file in find_images(tmp_path))


def test_a_transparent_colour_is_white(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", transparency=int(GREY[0, 0]))
    assert np.array_equal(read_grey(tmp_path / "a.png"), np.where(GREY[0, 0] == GREY, 255, GREY))


def test_a_generators_output_keeps_its_exposure():
    values = np.random.default_rng(0).uniform(-0.9, 0.6, (20, 30))
    assert np.abs(read_grey(values) - (values + 1) * 127.5).max() < 0.51


def test_a_small_band_is_not_clipped_and_a_hot_pixel_is_ignored():
    deep = np.random.default_rng(0).integers(300, 320, (600, 600), np.uint16)
    deep[200:204, 100:130] = [[4000], [8000], [6000], [2000]]
    deep[5, 5] = 60000
    band = read_grey(deep)[200:204, 110]
    assert 150 < band.max() < 255
    assert np.allclose(band / band.max(), [0.5, 1, 0.75, 0.25], atol=0.01)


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


def test_masks_whose_bands_differ():
    numbers = np.zeros((120, 200), np.uint8)
    for number in range(50):
        top, left = 5 + 22 * (number // 10), 3 + 19 * (number % 10)
        numbers[top : top + 8, left : left + 13] = number + 1
    shades = np.where(numbers, 90 + 3 * numbers, 0)
    assert np.array_equal(read_mask(numbers), numbers > 0)
    assert np.array_equal(read_mask(shades), numbers > 0)


def test_a_blurred_mask_is_cut_at_its_edge():
    mask = np.pad(np.ones((12, 60), bool), 20)
    found = read_mask(ndimage.gaussian_filter(mask * 200.0, 2).astype(np.uint8))
    assert np.array_equal(found[:, 50], mask[:, 50])


@pytest.mark.parametrize("level", [0, 255])
def test_blank_mask_is_empty(level):
    assert not read_mask(np.full((8, 8), level, np.uint8)).any()


def test_all_bad_files_are_named_in_one_line(tmp_path):
    for name in ("cut.png", "cut.tif", "good.png"):
        Image.fromarray(GREY).save(tmp_path / name)
    for name in ("cut.png", "cut.tif"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "raw.scn").touch()
    causes = r"^4 images .*cut.png.*truncated.*cut.tif.*truncated.*raw.scn.*imager.*text.jpg.*$"
    with pytest.raises(InputError, match=causes):
        read_all(read_grey, find_images(tmp_path))


def test_truncated_jpeg_in_a_tiff_is_not_filled_in(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, compression="jpeg")
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_grey(tmp_path / "a.tif")


def test_an_imagers_file_beside_its_export_is_named_and_skipped(tmp_path, caplog):
    for name in ("a.scn", "a.tif"):
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a.tif"]
    assert "a.scn" in caplog.text


def test_file_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_FILES", 2)
    for name in "ab":
        (tmp_path / f"{name}.png").touch()
    assert len(find_images(tmp_path)) == 2
    (tmp_path / "c.png").touch()
    with pytest.raises(InputError, match="limit of 2 files"):
        find_images(tmp_path)


def test_links_to_folders_are_followed_but_not_in_circles(tmp_path):
    for name in ("scans", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.png").touch()
    (tmp_path / "scans/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "scans")
    assert find_images(tmp_path / "scans") == [tmp_path / "scans/link/a.png"]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_pixel_limit(tmp_path, monkeypatch, name):
    Image.fromarray(GREY).save(tmp_path / name)
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="30×20 is over the limit"):
        read_grey(tmp_path / name)


def test_a_large_folder_is_refused_for_its_limit_before_any_decoding(tmp_path, monkeypatch):
    for name in ("big.png", "big.tif"):
        Image.fromarray(GREY).save(tmp_path / name)
    Image.fromarray(GREY[:5, :5]).save(tmp_path / "small.png")
    (tmp_path / "text.jpg").write_text("hello")
    monkeypatch.setattr(images, "_QUICKLY_READ_BYTES", 100)
    monkeypatch.setattr(decoding, "_split_alpha", lambda *_: pytest.fail("decoded"))
    assert len(find_images(tmp_path)) == 4
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match=r"^2 images .*big.png.*limit.*big.tif.*limit"):
        find_images(tmp_path)


@pytest.mark.parametrize("seconds", [0, 60])  # in threads, and without
def test_many_sources_come_in_order_with_one_count_of_the_bad(monkeypatch, seconds):
    def reader(number):
        if number % 70 == 0:
            raise InputError(f"bad {number}")
        return number

    monkeypatch.setattr(images, "_SECONDS_WORTH_A_THREAD", seconds)
    seen = []
    with pytest.raises(InputError, match=r"^3 images cannot be used: bad 0; bad 70; bad 140$"):
        seen.extend(images.read_each(reader, range(150)))
    assert seen == [number for number in range(150) if number % 70]


@pytest.mark.parametrize("level", [1, 17, 33, 255, 256, 40_000])
def test_black_and_one_other_level_is_a_mask_either_way_round(level):
    for lit in (MASK, ~MASK):
        assert np.array_equal(read_mask(lit.astype(np.min_scalar_type(level)) * level), MASK)


def test_a_scan_is_not_taken_for_a_mask_nor_a_mask_for_a_scan():
    mask = np.pad(MASK, 20)
    soft = ndimage.gaussian_filter(mask.astype(float), 2)
    grain = np.random.default_rng(0).normal(0, 2, mask.shape)
    with pytest.raises(InputError, match="like a scan"):
        read_mask(np.rint(200 - 150 * soft + grain).astype(np.uint8))
    assert np.array_equal(read_mask(np.rint(200 - 150 * mask + grain).astype(np.uint8)), mask)
    assert all(looks_like_mask(mask * np.uint8(level)) for level in (1, 255))
    assert not looks_like_mask(GREY)


def test_a_soft_mask_with_dither_is_not_taken_for_a_scan():
    soft = 255 * ndimage.gaussian_filter(np.pad(MASK, 20).astype(float), 2)
    dithered = np.rint(soft + np.random.default_rng(0).uniform(-1, 1, soft.shape)).clip(0, 255)
    for levels in (dithered, 255 - dithered):
        assert np.mean(read_mask(levels.astype(np.uint8)) != (soft > soft.max() / 2)) < 0.005


def test_coloured_and_deep_masks_are_not_taken_for_scans(tmp_path):
    red_on_white = Image.fromarray(MASK.astype(np.uint8))
    red_on_white.putpalette([255, 255, 255, 200, 0, 0])
    for mask in (red_on_white, Image.fromarray(MASK.astype(np.uint16))):
        mask.save(tmp_path / "a.tif")
        assert looks_like_mask(read_grey(tmp_path / "a.tif"))
    assert not looks_like_mask(MASK + np.uint8(254))  # a blank scan


def test_the_quick_path_for_two_levels_agrees_with_the_general_one():
    rng = np.random.default_rng(0)
    for _ in range(200):
        lit = rng.random(rng.integers(1, 12, 2)) < rng.choice([0, 0.1, 0.5, 0.9, 1])
        grey = Image.fromarray(lit * np.uint8(rng.integers(1, 256)))
        assert np.array_equal(read_mask(grey), read_mask(grey.convert("RGB")))


def test_images_in_other_formats_are_not_skipped_in_silence(tmp_path, caplog):
    for name in ("a.jfif", "b.WEBP", "notes.txt"):
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a.jfif"]
    assert "(1)" in caplog.text and "b.WEBP" in caplog.text


def test_find_images(tmp_path):
    with pytest.raises(InputError, match="no PNG"):
        find_images(tmp_path)
    for name in ("b.PNG", "a/é 1.tif", "._b.PNG", "Thumbs.db", ".cache/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a/é 1.tif", tmp_path / "b.PNG"]
