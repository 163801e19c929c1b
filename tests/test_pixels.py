"""Ranges of deep images, the bands of TIFFs, and files that lack their last few rows."""

import io
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from detector.datasets.indexing import read_frames
from detector.datasets.labels import LabelledImage, Split
from detector.images import ImageError, as_image, measure_range, png, read_header, read_image, read_reduced
from tests.helpers import write
from tests.test_images import GREY, JPEGS, SCENE, distance, encoded

DEEP = SCENE.astype(np.uint16) * 257
THERMAL = np.linspace(7400, 8000, 80 * 112).round().reshape(80, 112).astype(np.uint16)
STRETCHED = ((THERMAL - 7400.0) * 256 / 600).clip(0, 255).astype(np.uint8)[..., None]
NOISE = np.random.default_rng(0).integers(0, 256, (320, 240, 3), np.uint8)


def tiff(pixels, **options):
    tifffile.imwrite(content := io.BytesIO(), pixels, **options)
    return content.getvalue()


def saved(frames, folder):
    return [str(write(folder / f"{number}.tif", tiff(frame))) for number, frame in enumerate(frames)]


PIXEL, COLUMN, BLOCK, MOST = np.s_[40, 50], np.s_[:, 50], np.s_[30:40, 50:60], np.s_[:, 20:90]


@pytest.mark.parametrize(
    ("kind", "where", "value"),
    [
        *(("u2", where, value) for where in (PIXEL, COLUMN) for value in (0, 311, 9000, 65535)),
        *(("u2", BLOCK, value) for value in (0, 16383, 60000, 65535)),
        *(("f4", MOST, value) for value in (np.nan, np.inf, -np.inf, -9999, -1234, -3.4e38, 1e9)),
        ("i2", MOST, -32768),
        ("i4", MOST, -(2**31)),
        ("u4", MOST, 2**32 - 1),
        ("f8", MOST, -1.7e308),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_faulty_and_empty_pixels_do_not_change_the_others(kind, where, value):
    frame, others = THERMAL.astype(kind), np.ones(THERMAL.shape, bool)
    frame[where], others[where] = value, False
    found = as_image(tiff(frame))
    assert distance(found[others], STRETCHED[others]) < 0.1
    assert (found[where] == (255 if value > 8000 else 0)).all()


def test_a_hot_pixel_does_not_change_the_full_scale():
    frame = SCENE.astype(np.uint16) * 16
    frame[9, 9] = 4200
    assert distance(as_image(frame)[10:], SCENE[10:]) == 0


def test_a_stated_no_data_value_is_black_however_near_it_is():
    frame = THERMAL.copy()
    frame[BLOCK] = 8500
    found = as_image(tiff(frame, extratags=[(42113, "s", 0, "8500")]))
    assert distance(found[:30], STRETCHED[:30]) < 0.1
    assert not found[BLOCK].any()


@pytest.mark.parametrize(("value", "expected"), [(np.nan, 0), (0, 0), (-9999, 0), (0.5, 128), (1e6, 255)])
def test_a_blank_image_is_read(value, expected):
    assert (as_image(np.full((20, 20), value, np.float32)) == expected).all()


def test_a_mask_keeps_its_two_values():
    assert distance(as_image((GREY > 128).astype(np.uint16) * 65535), 255 * (GREY > 128)[..., None]) == 0


def test_a_drawing_keeps_its_darkest_ink_apart_from_its_ground():
    drawing = np.zeros((20, 20), np.uint16)
    drawing[:4], drawing[-4:] = 3008, 3200
    assert np.unique(as_image(drawing)).tolist() == [0, 188, 200]


def test_a_few_warm_pixels_in_a_few_images_stay_apart(tmp_path):
    frames = np.random.default_rng(0).integers(7400, 7500, (20, 80, 112)).astype(np.uint16)
    frames[:, 5, 5], frames[:, 6, 9] = 0, 12345
    frames[3, 20:22, 20:22], frames[3, 40:42, 40:42] = 7800, 8000
    pixel_range = measure_range(saved(frames, tmp_path))
    assert pixel_range == pytest.approx((7400 - 600 / 16, 8000 + 600 / 16))
    assert as_image(frames[3], pixel_range)[[20, 40], [20, 40], 0].tolist() == [165, 241]
    assert as_image(frames[3])[[20, 40], [20, 40], 0].tolist() == [170, 255]


def test_odd_files_do_not_change_a_data_sets_range(tmp_path):
    paths = saved([THERMAL] * 8 + [THERMAL * 0, THERMAL * 7, THERMAL / 8000, SCENE], tmp_path)
    paths += [str(write(tmp_path / "bad.tif", b"II*\0")), str(tmp_path / "missing.png")]
    assert measure_range(paths) == pytest.approx((7400 - 600 / 16, 8000 + 600 / 16))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_data_set_that_fills_a_usual_scale_is_given_it(bits, tmp_path):
    cv2.imwrite(path := tmp_path / "a.png", SCENE.astype(np.uint16) << bits - 8)
    assert measure_range([str(path)]) == (0, 2**bits)


def test_8_bit_images_have_no_range_and_are_never_scaled(tmp_path, monkeypatch):
    paths = [str(write(tmp_path / kind, encoded(SCENE, kind))) for kind in ("JPEG", "PNG", "TIFF")]
    for path in paths:
        assert distance(read_image(path, pixel_range=(50, 60)), read_image(path)) == 0
    monkeypatch.setattr("detector.images._decode", lambda file: pytest.fail("decoded"))
    assert measure_range(paths) is measure_range([]) is None


def test_every_way_in_uses_the_given_range(tmp_path):
    given, expected = (7000, 8024), (THERMAL[..., None] - 7000) // 4
    for content in (tiff(THERMAL), encoded(THERMAL, "PNG")):
        path = write(tmp_path / "a", content)
        assert distance(read_reduced(path, 1, 1.5, given)[0], expected) == 0
        for source in (path, content, Image.open(path), THERMAL, THERMAL.astype("i2"), THERMAL.astype("f4")):
            assert distance(as_image(source, given), expected) == 0


def test_bytes_that_are_no_image_are_refused():
    with pytest.raises(ImageError, match="6 bytes: the image is corrupt"):
        as_image(b"<html>")


@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "contig"},
        {"planarconfig": "separate"},
        {"planarconfig": "contig", "tile": (32, 32), "compression": "lzw", "predictor": True},
        {"planarconfig": "separate", "bigtiff": True, "byteorder": ">", "compression": "zstd"},
    ],
)
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("count", [3, 4, 5, 13])
def test_the_first_three_bands_are_the_colours(count, photometric, layout):
    extras = [0] * (count - (3 if photometric == "rgb" else 1))
    for pixels in (SCENE, DEEP, SCENE.astype("f4") / 255):
        bands = np.dstack([pixels, *[pixels[::-1, :, 0]] * (count - 3)])
        bands = np.moveaxis(bands, 2, 0) if layout["planarconfig"] == "separate" else bands
        assert distance(as_image(tiff(bands, photometric=photometric, extrasamples=extras, **layout)), SCENE) == 0


def test_bands_that_were_saved_with_no_hint_are_not_taken_for_pages():
    assert distance(as_image(tiff(np.dstack([DEEP, DEEP[..., :2]]))), SCENE) == 0


def test_two_bands_are_both_kept():
    content = tiff(DEEP[..., :2], photometric="minisblack", planarconfig="contig", extrasamples=[0])
    assert distance(as_image(content), SCENE[..., [0, 1, 1]]) == 0


@pytest.mark.parametrize("kind", ["u1", "u2"])
@pytest.mark.parametrize("tag", ["assocalpha", "unassalpha"])
@pytest.mark.parametrize("colors", [SCENE, GREY[..., None]], ids=["rgb", "minisblack"])
def test_a_band_that_is_tagged_as_alpha_is_blended(colors, tag, kind):
    opacity = np.broadcast_to(np.linspace(0, 1, 112)[:, None], (80, 112, 1))
    colors = colors * 0.8
    bands = np.dstack([colors / 255 * (opacity if tag == "assocalpha" else 1), opacity]) * np.iinfo(kind).max
    photometric = "rgb" if colors.shape[2] == 3 else "minisblack"
    content = tiff(bands.round().astype(kind), photometric=photometric, planarconfig="contig", extrasamples=[tag])
    assert distance(as_image(content), colors * opacity + 255 * (1 - opacity)) < 1


@pytest.mark.parametrize("inverse", [255 - GREY, 65535 - DEEP[..., 0], 1 - GREY / 255], ids=["8", "16", "float"])
def test_min_is_white_is_inverted(inverse):
    assert distance(as_image(tiff(inverse, photometric="miniswhite")), GREY[..., None]) == 0


@pytest.mark.parametrize(("mode", "compression"), [("P", None), ("CMYK", None), ("1", "group4"), ("YCbCr", "jpeg")])
def test_other_colour_spaces_are_converted(mode, compression, tmp_path):
    (image := Image.fromarray(SCENE).convert(mode)).save(path := tmp_path / "a.tif", compression=compression)
    assert distance(read_image(path), np.asarray(image.convert("RGB"))) < 3


def test_a_deep_tiff_is_never_held_as_floats(tmp_path):
    path = write(tmp_path / "a.tif", tiff(pixels := np.tile(DEEP, (25, 18, 1))))
    tracemalloc.start()
    read_image(path, pixel_range=(0, 65536))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.25 * pixels.nbytes


WHOLE_FILES = [
    *(encoded(NOISE, "JPEG", **options) for options in JPEGS),
    encoded(NOISE[..., 0], "JPEG"),
    encoded(NOISE, "PNG"),
    cv2.imencode(".png", NOISE.astype(np.uint16) * 257)[1].tobytes(),
]


@pytest.mark.parametrize("content", WHOLE_FILES, ids=range(len(WHOLE_FILES)))
@pytest.mark.parametrize("zeros", [b"", bytes(999)], ids=["cut", "padded"])
def test_a_file_that_lacks_its_last_rows_is_used_and_named_once(content, zeros, tmp_path, caplog, capfd):
    path = write(tmp_path / "a", content[: len(content) * 97 // 100] + zeros)
    assert read_header(path).lost_share == pytest.approx(0.03, abs=0.012)
    for found in (read_image(path), read_image(path), read_reduced(path, 1, 1)[0]):
        assert found.shape == NOISE.shape
        assert distance(found[:272], as_image(content)[:272]) < 0.5
    assert [message.partition(",")[0] for message in caplog.messages] == [f"{path}: the image is cut short"]
    assert "JPEG" not in capfd.readouterr().err
    with pytest.raises(ImageError, match="cut short"):
        read_header(write(path, content[: len(content) * 90 // 100] + zeros))


def test_an_interlaced_png_that_lacks_only_its_end_is_whole():
    grey = NOISE[:21, :13, 0]
    passes = [grey[::8, ::8], grey[::8, 4::8], grey[4::8, ::4], grey[::4, 2::4], grey[2::4, ::2], grey[::2, 1::2]]
    rows = b"".join(b"\0" + row.tobytes() for part in [*passes, grey[1::2]] for row in part)
    header = encoded(grey, "PNG")[16:28] + b"\1"
    content = png.START + png._chunk(b"IHDR", header) + png._chunk(b"IDAT", zlib.compress(rows))
    assert png.complete(content)[1] == 0
    assert distance(as_image(content), grey[..., None]) == 0


def test_indexing_warns_of_what_is_not_used(tmp_path):
    cut = write(tmp_path / "a.jpg", WHOLE_FILES[0][:-300])
    five = write(tmp_path / "b.tif", tiff(np.dstack([DEEP, DEEP[..., :2]]), planarconfig="contig"))
    images = [LabelledImage(id=path.stem, path=str(path), label_file="labels.json") for path in (cut, five)]
    read_frames(Split("train", images), problems := [])
    assert [image.frame for image in images] == [(240, 320, 1), (112, 80, 1)]
    assert [(problem.file, problem.severity, problem.kind) for problem in problems] == [
        (str(cut), "warning", "the image is cut short, and is used as far as it goes"),
        (str(five), "warning", "only the image's first three bands are used"),
    ]
