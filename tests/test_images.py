import io

import cv2
import numpy as np
import pytest
from PIL import Image

from detector.images import (
    IMAGE_SUFFIXES,
    UNREADABLE_SUFFIXES,
    Header,
    ImageError,
    as_image,
    jpeg,
    read_header,
    read_image,
    read_reduced,
)
from tests.helpers import write

SCENE = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8), (112, 80))
GREY = SCENE[..., 0]
FORMATS = {
    "jfif": ("JPEG", {"quality": 98, "subsampling": 0}),
    "mpo": ("MPO", {"quality": 98, "subsampling": 0}),
    "png": ("PNG", {}),
    "gif": ("GIF", {}),
    "avif": ("AVIF", {"quality": 95, "speed": 10}),
    "webp": ("WEBP", {"lossless": True}),
    "bmp": ("BMP", {}),
    "tif": ("TIFF", {}),
    "tiff": ("TIFF", {"compression": "tiff_lzw"}),
    "jp2": ("JPEG2000", {}),
    "ppm": ("PPM", {}),
    "qoi": ("QOI", {}),
    "tga": ("TGA", {}),
}
JPEGS = [{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"comment": b"\xff\xda a thumbnail \xff\xd9"}]


def encoded(pixels, kind, **options):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def distance(a, b):
    return abs(a.astype(int) - b).mean()


def read_every_way(path):
    found = read_image(path)
    assert read_header(path).displayed_size == found.shape[1::-1]
    np.testing.assert_array_equal(as_image(Image.open(path)), found)
    np.testing.assert_array_equal(read_reduced(path, read_header(path).orientation, 1.5)[0], found)  # As in training.
    return found


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_is_read_and_found_out_when_cut(suffix, tmp_path):
    kind, options = FORMATS[suffix]
    content = encoded(SCENE, kind, **options)
    assert f".{suffix}" in IMAGE_SUFFIXES
    assert distance(read_every_way(write(tmp_path / f"a.{suffix}", content)), SCENE) < (8 if suffix == "gif" else 2)
    for share in (0.001, 0.1, 0.5, 0.9):
        path = write(tmp_path / f"cut.{suffix}", content[: int(share * len(content))])
        for read in (read_header, read_image):
            with pytest.raises(ImageError, match=r"cut\..*corrupt"):
                read(path)


@pytest.mark.parametrize("suffix", ["jfif", "png", "gif", "webp", "bmp", "tif", "tiff", "jp2"])
def test_the_header_of_a_whole_file_needs_no_decoding(suffix, tmp_path, monkeypatch):
    path = write(tmp_path / f"a.{suffix}", encoded(SCENE, FORMATS[suffix][0], **FORMATS[suffix][1]))
    monkeypatch.setattr(type(Image.open(path)), "load", None)
    monkeypatch.setattr(jpeg, "complete", None)
    assert read_header(path) == Header((112, 80), 1)


@pytest.mark.parametrize("kind", ["GIF", "MPO", "PNG", "WEBP", "TIFF"])
def test_a_file_of_several_frames_gives_its_first(kind, tmp_path):
    content = encoded(SCENE, kind, save_all=True, append_images=[Image.fromarray(255 - SCENE)])
    assert distance(read_image(write(tmp_path / "a", content)), SCENE) < 8


def test_an_avif_is_turned_as_it_is_displayed(tmp_path):
    (tags := Image.Exif())[0x0112] = 6
    path = write(tmp_path / "a.avif", encoded(SCENE, "AVIF", exif=tags, quality=95, speed=10))
    assert distance(read_every_way(path), np.rot90(SCENE, -1)) < 2


def test_a_type_that_cannot_be_read_is_named(tmp_path):
    assert not {*UNREADABLE_SUFFIXES} & {*IMAGE_SUFFIXES}
    with pytest.raises(ImageError, match=r"\.heic images cannot be read"):
        read_header(write(tmp_path / "a.HEIC", b"\0\0\0\x18ftypheic" + bytes(99)))


@pytest.mark.parametrize("options", JPEGS, ids=["plain", "progressive", "restarts", "thumbnail"])
def test_a_jpeg_needs_most_of_its_pixels_but_not_its_end_marker(options, tmp_path):
    content = encoded(SCENE, "JPEG", **options)
    expected = read_image(write(tmp_path / "a.jpg", content))
    for whole in (content[:-2], content[:-1], content + bytes(99), content + b"trailer \xff\xda", content[:-2] + b"\n"):
        path = write(tmp_path / "a.jpg", whole)
        assert read_header(path) == Header((112, 80), 1, lost_share=0)
        np.testing.assert_array_equal(read_image(path), expected)
    borders = [
        content.index(marker, content.rindex(jpeg.SCAN))
        for marker in (b"\xff\xd0", b"\xff\xd5")
        if "restart_marker_blocks" in options
    ]
    borders += [content.rindex(b"\xff\xc4")] if "progressive" in options else []  # Between two scans.
    for length in [*np.random.default_rng(0).integers(len(content) // 2, len(content) * 9 // 10, 20), *borders]:
        for zeros in (b"", bytes(5000)):
            for read in (read_header, read_image):
                with pytest.raises(ImageError, match="corrupt"):
                    read(write(tmp_path / "a.jpg", content[:length] + zeros))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("pixels", [GREY, SCENE], ids=["grey", "colour"])
def test_16_bit_files_give_the_same_image_however_many_bits_they_use(pixels, bits, suffix, tmp_path):
    deep = pixels.astype(np.uint16) << bits - 8
    cv2.imwrite(path := tmp_path / f"a.{suffix}", np.atleast_3d(deep)[..., ::-1])
    assert distance(read_every_way(path), np.atleast_3d(pixels)) == 0
    assert distance(as_image(deep), np.atleast_3d(pixels)) == 0


@pytest.mark.parametrize("scale", [1 / 255, 1, 16])
def test_float_tiffs_give_the_same_image_at_any_usual_scale(scale, tmp_path):
    Image.fromarray(np.float32(GREY * float(scale))).save(path := tmp_path / "a.tif")
    assert distance(read_every_way(path), GREY[..., None]) == 0
    cv2.imwrite(path, np.float32(SCENE[..., ::-1] * float(scale)), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert read_header(path).stored_size == (112, 80)
    assert distance(read_image(path), SCENE) == 0


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("u2", 29_000, 29_400), ("i4", -1000, 400), ("f4", 0.001, 0.002), ("f4", 0, 1e9)]
)
def test_values_on_no_usual_scale_are_stretched(kind, low, high, tmp_path):
    values = np.array([[low, (low + high) / 2, high, np.nan if kind == "f4" else low]], kind)
    Image.fromarray(values).save(path := tmp_path / "a.tif")
    assert read_every_way(path)[0, :, 0] == pytest.approx([0, 128, 255, 0], abs=1)


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 128)])
@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("P", "png"), ("RGBA", "gif")])
def test_ink_on_a_transparent_ground_stays_visible(ink, ground, mode, suffix, tmp_path):
    drawing = np.full((8, 8, 4), ink, np.uint8)
    drawing[..., 3] = 255 * np.eye(8)
    Image.fromarray(drawing).convert(mode).save(path := tmp_path / f"a.{suffix}")
    expected = np.where(np.eye(8), ink, ground)[..., None]
    assert distance(read_every_way(path), expected) == distance(as_image(drawing), expected) == 0


def test_an_unused_alpha_channel_hides_nothing():
    assert distance(as_image(np.dstack([SCENE, 0 * GREY])), SCENE) == 0
