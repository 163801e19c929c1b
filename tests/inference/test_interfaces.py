"""predict, detector.load, eval and onnxruntime, on the demo's trained models."""

import json
import subprocess
import sys

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps

import detector
from detector.datasets.shapes import OUTLINES, draw_scene
from tests.datasets.exports import voc_xml
from tests.helpers import cli, mistake, write

SIZES = {"wide": (333, 170), "tall": (150, 260), "tiny": (40, 33), "turned": (200, 140), "exact": (128, 128)}
THRESHOLD, EXACT = 0.4, "trainer.precision=fp32"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for seed, (name, size) in enumerate(SIZES.items()):
        image, tags = Image.fromarray(draw_scene(np.random.default_rng(seed), 160)[0]).resize(size), Image.Exif()
        if name == "turned":
            image, tags[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
        image.save(folder / f"{name}.jpg", exif=tags, quality=95)
    Image.new("RGB", (90, 70), (50, 50, 50)).save(folder / "blank.jpg")
    for path in list(folder.iterdir()):
        write(path.with_suffix(".xml"), voc_xml([(name, (0, 0, 9, 9)) for name in OUTLINES], (0, 0)))
    return folder


def upright(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)))


def test_every_interface_gives_the_same_boxes(demo_run, pictures, tmp_path):
    checkpoint, limit = f"checkpoint={demo_run / 'last.pt'}", f"model.postprocessing.score_threshold={THRESHOLD}"
    cli("predict", checkpoint, f"source={pictures}", f"threshold={THRESHOLD}", EXACT, f"output_dir={tmp_path}")
    cli(
        "eval",
        checkpoint,
        limit,
        EXACT,
        "data=custom",
        f"data.root={pictures}",
        "data.eval=all",
        f"output_dir={tmp_path}",
    )
    cli("export", checkpoint, limit, f"output_dir={tmp_path}")
    predictor = detector.load(demo_run / "last.pt", threshold=THRESHOLD, precision="fp32")
    by_default = detector.load(demo_run / "last.pt", threshold=THRESHOLD)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == predictor.classes == sorted(OUTLINES)
    records, scored = (json.loads((tmp_path / name).read_text()) for name in ("detections.json", "results.json"))

    for path, record in zip(sorted(pictures.glob("*.jpg")), records, strict=True):
        found = predictor(path)
        assert (len(found.names) == 0) == (path.stem == "blank")
        for other in predictor([Image.open(path), upright(path)]):
            np.testing.assert_allclose(other.boxes, found.boxes, atol=0.01)
        assert (record["file"], record["width"], record["height"]) == (str(path), *SIZES.get(path.stem, (90, 70)))
        assert [entry["class"] for entry in record["detections"]] == found.names
        np.testing.assert_allclose(
            np.reshape([e["box"] for e in record["detections"]], (-1, 4)), found.boxes, atol=0.01
        )
        xywh = np.reshape([entry["bbox"] for entry in scored if entry["image_id"] == path.stem], (-1, 4))
        np.testing.assert_allclose(xywh + np.pad(xywh[:, :2], ((0, 0), (2, 0))), found.boxes, atol=0.01)
        assert (tmp_path / "annotated" / path.name).exists()

        boxes, scores, labels, counts = session.run(None, {"images": np.stack([upright(path)] * 3)})
        count = len(found.names)
        assert counts.tolist() == [count] * 3
        ours, theirs = found.boxes[:, 0].argsort(), boxes[2, :count, 0].argsort()
        assert labels[2, theirs].tolist() == found.labels[ours].tolist()
        np.testing.assert_allclose(boxes[2, theirs], found.boxes[ours], atol=0.01)
        np.testing.assert_allclose(scores[2, theirs], found.scores[ours], atol=1e-4)
        np.testing.assert_allclose(by_default(path).scores, found.scores, atol=0.02)


def test_a_letterboxed_export_without_nms_holds_every_detection(demo_runs, pictures, tmp_path):
    arguments = f"checkpoint={demo_runs('yolov2') / 'last.pt'}", "model.resize=letterbox", f"output_dir={tmp_path}"
    cli("export", *arguments, "nms=false")
    cli("predict", *arguments, f"source={pictures}/[wt]*.jpg", "draw=false")
    session, checked = onnxruntime.InferenceSession(tmp_path / "model.onnx"), 0
    for record in json.loads((tmp_path / "detections.json").read_text()):
        boxes, scores = session.run(None, {"images": upright(record["file"])[None]})
        assert scores.shape == (1, 4 * 4 * 3, 3)
        for entry in record["detections"]:
            nearest = abs(boxes[0] - entry["box"]).max(axis=1).argmin()
            assert boxes[0, nearest] == pytest.approx(entry["box"], abs=0.5)
            assert scores[0, nearest, sorted(OUTLINES).index(entry["class"])] == pytest.approx(entry["score"], abs=0.02)
            checked += 1
    assert checked >= 3


def test_a_bad_file_is_named_and_the_rest_go_on(demo_runs, pictures, tmp_path):
    source, checkpoint = tmp_path / "in [1] é=${x}", f"checkpoint={demo_runs('ssd300') / 'last.pt'}"
    for name in ("a.jpg", "sub/a.jpg", "a.png", "a.png.jpg"):
        write(source / name, (pictures / "wide.jpg").read_bytes())
    write(source / "broken.jpg", b"\xff\xd8")
    write(source / "broken.mp4", b"no video")
    printed = cli("predict", checkpoint, f"source={source}", f"output_dir={tmp_path / 'out'}")
    assert "broken.jpg" in printed
    assert "broken.mp4" in printed
    assert len(json.loads((tmp_path / "out/detections.json").read_text())) == 4
    assert len(list((tmp_path / "out/annotated").rglob("*.jpg"))) == 4
    assert "overwritten" in mistake(
        "predict", checkpoint, f"source={tmp_path}/out/annotated", f"output_dir={tmp_path}/out"
    )
    assert "no file or folder" in mistake("predict", checkpoint, "source=nowhere.jpg")


def test_a_video_gets_boxes_on_every_frame(demo_runs, pictures, tmp_path):
    frame = cv2.resize(cv2.imread(str(pictures / "exact.jpg")), (320, 320))
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12, (320, 320))
    for _ in range(9):
        writer.write(frame)
    writer.release()
    checkpoint = demo_runs("ssd300") / "last.pt"
    cli(
        "predict",
        f"checkpoint={checkpoint}",
        f"source={tmp_path / 'clip.avi'}",
        "threshold=0.5",
        f"output_dir={tmp_path}",
    )
    records = json.loads((tmp_path / "detections.json").read_text())
    assert [record["frame"] for record in records] == list(range(9))
    expected = detector.load(checkpoint, threshold=0.5)(frame[..., ::-1]).names
    assert sorted(entry["class"] for entry in records[8]["detections"]) == sorted(expected) != []
    written = cv2.VideoCapture(str(tmp_path / "annotated/clip.avi.mp4"))
    assert (written.get(cv2.CAP_PROP_FRAME_COUNT), written.get(cv2.CAP_PROP_FPS)) == (9, 12)


def test_python_needs_no_hydra_and_refuses_ambiguous_arrays(demo_runs):
    checkpoint = demo_runs("yolov2") / "last.pt"
    with pytest.raises(detector.DetectorError, match="uint8"):
        detector.load(checkpoint)(np.zeros((8, 8, 3), np.float64))
    program = "import detector, sys; detector.load(sys.argv[1]); assert not {'hydra', 'omegaconf'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program, checkpoint], check=True)
