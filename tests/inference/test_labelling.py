"""From predictions to labels and back, and finding wrong labels."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import detector
from detector.datasets.shapes import draw_scene
from detector.errors import DetectorError
from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.result_files import read_detections
from detector.evaluation.suspects import find_suspects
from detector.images import read_image
from detector.settings.parts import build
from detector.settings.resolving import training_settings
from tests.helpers import cli, detections_of, index_of, mistake, write


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["a.jpg", "a.png", "day 2/a.jpg", "turned.jpg", "猫.webp", "classes.jpg"]):
        image, tags = Image.fromarray(draw_scene(np.random.default_rng(seed), 160)[0]).resize((200, 150)), Image.Exif()
        if name == "turned.jpg":
            image, tags[0x0112] = image.rotate(180), 3
        image.save(write(tmp_path / "photos" / name, b""), exif=tags)
    Image.new("RGB", (90, 70), (50, 50, 50)).save(tmp_path / "photos/blank.jpg")
    return tmp_path / "photos"


def index_at(root):
    return build(training_settings("data=custom", f"data.root={root}", "data.eval=all")["data"]).load("eval")[0]


@pytest.mark.parametrize("format", ["yolo", "voc", "coco"])
def test_predictions_read_back_as_labels(format, demo_runs, photos, tmp_path):
    arguments = f"checkpoint={demo_runs('ssd300') / 'last.pt'}", f"source={photos}", f"output_dir={tmp_path / 'out'}"
    cli("predict", *arguments, f"labels={format}")
    records, index = json.loads((tmp_path / "out/detections.json").read_text()), index_at(tmp_path / "out/dataset")
    assert len(index) == len(records) == 7
    copies = [read_image(path, 1).astype(int) for path in index.paths]  # As a tool that knows no EXIF sees them.
    for record in records:
        original = read_image(record["file"])
        image = np.argmin([abs(copy - original).mean() if copy.shape == original.shape else 255 for copy in copies])
        expected, rows = record["detections"], index.rows(image)
        assert abs(copies[image] - original).mean() < 4
        assert [index.classes[label] for label in index.labels[rows]] == [entry["class"] for entry in expected]
        np.testing.assert_allclose(index.boxes[rows], np.reshape([e["box"] for e in expected], (-1, 4)), atol=0.02)
    assert "corrected" in mistake("predict", *arguments, f"labels={format}")
    small = "backbone=tiny", "model.size=64", "trainer.steps=1"
    assert detector.train("data=custom", f"data.root={tmp_path / 'out/dataset'}", *small).metrics["images"] >= 1


def test_eval_scores_what_predict_wrote_as_it_scores_the_model(demo_runs, demo_data, tmp_path):
    checkpoint = f"checkpoint={demo_runs('ssd300') / 'last.pt'}"
    direct = detector.evaluate(checkpoint, "evaluation.report=false")
    (index,) = build(direct.settings["data"]).load("eval")
    for path in index.paths:
        write(tmp_path / "moved" / path.rpartition("/")[2], open(path, "rb").read())  # noqa: PTH123, SIM115
    cli(
        "predict",
        checkpoint,
        f"source={tmp_path / 'moved'}",
        "threshold=0.01",
        "one_class=false",
        "draw=false",
        f"output_dir={tmp_path}",
    )
    for record in json.loads((tmp_path / "detections.json").read_text()):
        stem, lines = record["file"].rpartition("/")[2].rpartition(".")[0], {"yolo": "", "named": ""}
        for entry in record["detections"]:
            left, top, right, bottom = np.array(entry["box"]) / 160
            shape = f"{(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}"
            lines["yolo"] += f"{index.classes.index(entry['class'])} {shape} {entry['score']}\r\n"
            lines["named"] += "{} {} {} {} {} {}\n".format(entry["class"], entry["score"], *entry["box"])
        for form, text in lines.items():
            write(tmp_path / form / f"{stem}.txt", text)
    for name in ("detections.json", "yolo", "named"):
        scored = detector.evaluate(f"detections={tmp_path / name}", "data=shapes", f"data.root={demo_data}")
        assert scored.metrics["voc_map"] == pytest.approx(direct.metrics["voc_map"], abs=1e-4)

    for line, cause in {
        "0 .5 .5 .1 .1": "line 1 is not",
        "9 .5 .5 .1 .1 .9": "no class 9",
        "cat .9 1 1 5 5": "'cat'",
    }.items():
        with pytest.raises(DetectorError, match=f"{stem}.txt.*{cause}"):
            read_detections(write(tmp_path / "yolo" / f"{stem}.txt", line).parent, index)


def test_each_kind_of_wrong_label_is_found_and_right_ones_are_not():
    right, mislabelled, loose, hard, unlabelled = ((x, 0, x + 40, 40) for x in range(0, 500, 100))
    index = index_of([[("cat", right), ("cat", mislabelled), ("dog", loose), ("cat", hard, True)]], ["cat", "dog"])
    found = detections_of([
        (0, 0, 0.99, right), (0, 1, 0.3, right), (0, 1, 0.9, mislabelled), (0, 0, 0.1, mislabelled),
        (0, 1, 0.8, (200, 0, 216, 40)), (0, 1, 0.9, hard), (0, 0, 0.7, unlabelled), (0, 0, 0.02, (0, 90, 9, 99)),
    ])  # fmt: skip
    suspects = find_suspects(ErrorAnalysis(index, found))
    assert [(s.kind, s.label_row) for s in suspects] == [("wrong class", 1), ("missing", None), ("loose box", 2)]
    assert [s.suspicion for s in suspects] == pytest.approx([0.8, 0.7, 0.8 * 0.6])


def test_a_predictor_follows_its_weights(demo_run):
    image = draw_scene(np.random.default_rng(0), 128)[0]
    predictor = detector.load(demo_run / "last.pt", precision="fp32")
    with torch.no_grad():
        _, scores = predictor.model.head.decode(predictor.model(torch.from_numpy(image)[None]))
        assert predictor(image).scores[0] == pytest.approx(scores.max().item(), abs=1e-5)
        next(predictor.model.parameters()).zero_()
    assert len(predictor(image).scores) == 0 or predictor(image).scores[0] != pytest.approx(
        scores.max().item(), abs=0.01
    )
