"""Conversion, against torchvision's own model and a plain reading of Darknet's layers. Downloads are from loopback."""

import hashlib
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.models.detection import SSD300_VGG16_Weights, ssd300_vgg16

import detector
from detector.datasets.published import VOC_CLASSES
from detector.datasets.shapes import draw_scene
from detector.interop.published import PUBLISHED
from detector.models.weights.files import weights_folder
from detector.runtime.downloads import verify_digest
from tests.fitting.scenes import write_scenes
from tests.helpers import cli, mistake, write
from tests.runtime.test_downloads import server  # noqa: F401

IMAGE = draw_scene(np.random.default_rng(0), 300)[0]


def convolution(filters, size=3, **keys):
    return "convolutional", {
        "batch_normalize": 1,
        "filters": filters,
        "size": size,
        "pad": 1,
        "activation": "leaky",
    } | keys


def pool(stride=2, size=2):
    return "maxpool", {"size": size, "stride": stride}


def ending(classes, anchors):
    region = {"anchors": ", ".join(map(str, anchors)), "classes": classes, "num": len(anchors) // 2, "softmax": 1}
    return [
        convolution(len(anchors) // 2 * (5 + classes), 1, batch_normalize=0, activation="linear"),
        ("region", region),
    ]


TINY_VOC = [
    ("net", {"width": 416, "height": 416}),
    *(layer for n in range(6) for layer in (convolution(16 << n), pool(2 if n < 5 else 1))),
    *[convolution(1024)] * 2,
    *ending(20, [1.08, 1.19, 3.42, 4.41, 6.63, 11.38, 9.42, 5.11, 16.62, 10.52]),
]
ODD = [
    ("net", {"width": 96, "height": 64}),
    *(
        convolution(8, stride=2),
        pool(2, 3),
        convolution(12, 5, batch_normalize=0),
        pool(),
        convolution(8, activation="relu"),
    ),
    *(("route", {"layers": "2"}), ("reorg", {"stride": 2}), ("route", {"layers": "-1, -3"}), pool(1)),
    *ending(2, [1, 2, 3.5, 1]),
]


def cfg_text(sections):
    return "\n".join(f"[{kind}]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()) for kind, keys in sections)


def plain_darknet(sections, path):
    """Draws a weight file for these layers, and returns an input with its boxes and scores by Darknet's arithmetic."""
    rng, floats, outputs, net = np.random.default_rng(0), [], [], sections[0][1]
    image = rng.integers(0, 256, (1, net["height"], net["width"], 3), np.uint8)
    x = torch.from_numpy(image).permute(0, 3, 1, 2) / 255

    def draw(*shape, mean=0, std=0.1):
        floats.append(rng.normal(mean, std, shape).astype("<f4"))
        return torch.from_numpy(floats[-1])

    for kind, keys in sections[1:-1]:
        _, channels, height, width = x.shape
        if kind == "convolutional":
            count, size = keys["filters"], keys["size"]
            bias = draw(count, 1, 1)
            norm = [draw(count, 1, 1, mean=mean) for mean in (1, 0, 1)] if keys["batch_normalize"] else [1, 0, 1]
            kernel = draw(count, channels, size, size, std=(1.5 / channels) ** 0.5 / size)
            x = (F.conv2d(x, kernel, None, keys.get("stride", 1), size // 2) - norm[1]) / norm[2] ** 0.5 * norm[
                0
            ] + bias
            x = torch.where(x > 0, x, x * {"leaky": 0.1, "relu": 0, "linear": 1}[keys["activation"]])
        elif kind == "maxpool":
            reach = np.arange(keys["size"]) - (keys["size"] - 1) // 2
            rows, columns = ((np.arange(0, n, keys["stride"])[:, None] + reach).clip(0, n - 1) for n in (height, width))
            x = x[:, :, rows].amax(dim=3)[..., columns].amax(dim=4)
        elif kind == "route":
            x = torch.cat([outputs[int(n)] for n in keys["layers"].split(",")], dim=1)
        else:
            k, j, i = np.indices((channels, height, width))
            phase, channel = divmod(k, channels // 4)
            source = 2 * i + phase % 2 + 2 * width * (2 * j + phase // 2 + 2 * height * channel)
            x = x.flatten()[source].reshape(1, 4 * channels, height // 2, width // 2)
        outputs.append(x)
    write(path, np.array([0, 1, 0, 0], "<i4").tobytes() + b"".join(array.tobytes() for array in floats))

    region, (height, width) = sections[-1][1], x.shape[2:]
    anchors, grid = (
        np.array(region["anchors"].split(","), float).reshape(-1, 2),
        x.view(region["num"], -1, height, width),
    )
    boxes, scores = [], []
    for row, column, anchor in np.ndindex(height, width, len(anchors)):
        t = grid[anchor, :, row, column]
        centre, size = np.array([column, row]) + t[:2].sigmoid().numpy(), anchors[anchor] * t[2:4].exp().numpy()
        boxes.append(np.r_[centre - size / 2, centre + size / 2] / ((width, height) * 2))
        scores.append((t[4].sigmoid() * t[5:].softmax(0)).numpy())
    return torch.from_numpy(image), (np.array(boxes), np.array(scores))


@torch.no_grad()
def assert_gives(checkpoint, image, expected):
    model = detector.load(checkpoint).model
    for ours, theirs in zip(model.head.decode(model(image)), expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs, rtol=1e-3, atol=1e-4)


def test_any_cfg_converts_exports_and_fine_tunes(tmp_path):
    case = plain_darknet(ODD, tmp_path / "odd.weights")
    text = "\ufeff# Saved on Windows\n" + cfg_text(ODD).replace("\n", " \r\n")
    files = f"weights={tmp_path / 'odd.weights'}", f"cfg={write(tmp_path / 'odd.cfg', text)}"
    assert "has 2 classes" in mistake("convert", *files)
    cli("convert", *files, "classes=[Block,other]", f"output_dir={tmp_path}")
    assert_gives(tmp_path / "model.pt", *case)

    for format in ("darknet", "onnx"):
        cli("export", f"checkpoint={tmp_path / 'model.pt'}", f"format={format}", f"output_dir={tmp_path}")
    again = (f"{key}={tmp_path}/model.{key}" for key in ("weights", "cfg", "names"))
    cli("convert", *again, f"output_dir={tmp_path / 'again'}")
    assert_gives(tmp_path / "again/model.pt", *case)

    data = write_scenes(tmp_path / "data", (160, 160), (30, 30), images=(4, 2))
    printed = cli("train", f"checkpoint={tmp_path / 'model.pt'}", "data=custom", data, "trainer.steps=2")
    assert "Fitted to the data" in printed and "Kept the outputs of 1 classes: block" in printed


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[reorg]", "[upsample]", "[upsample]"),
        ("[region]", "[yolo]", "[yolo]"),
        ("relu", "mish", "activation=mish"),
        ("size = 5", "size = 5\ngroups=2", "groups=2"),
        ("size = 5", "size = five", "number for size"),
        ("layers = 2", "layers = 40", "does not come before"),
        ("classes = 2", "classes = 3", "filters=14"),
        ("num = 2", "num = 3", "6 positive numbers"),
        ("softmax = 1", "", "softmax=0"),
        ("filters = 12", "filters = 16", "numbers where"),
    ],
)
def test_what_a_cfg_may_not_have_is_refused_by_name(old, new, cause, tmp_path):
    plain_darknet(ODD, tmp_path / "odd.weights")
    cfg = write(tmp_path / "odd.cfg", cfg_text(ODD).replace(old, new))
    message = mistake("convert", f"weights={tmp_path / 'odd.weights'}", f"cfg={cfg}", "classes=[a,b]")
    assert cause in message and "odd." in message


def test_tiny_yolov2_is_fetched_once_and_verified(server, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("DETECTOR_MIRROR", server.url)
    case = plain_darknet(TINY_VOC, weights := tmp_path / "tiny.weights")
    server.files["/yolov2-tiny-voc.weights"] = weights.read_bytes()[:-4]
    assert "cut short" in mistake("export", "checkpoint=yolov2-tiny-voc")
    server.files["/yolov2-tiny-voc.weights"] = weights.read_bytes()
    assert_gives("yolov2-tiny-voc", *case)

    server.requests.clear()
    data = write_scenes(tmp_path / "data", (160, 160), (30, 30), images=(2, 1))
    assert "public domain" in cli("predict", "checkpoint=yolov2-tiny-voc", f"source={tmp_path}/data/val")
    small = "model.size=96", "trainer.batch_size=2", "trainer.steps=1", "recipe.optimizer=sgd"
    run = detector.train("checkpoint=yolov2-tiny-voc", "data=custom", data, *small)
    assert run.settings["checkpoint"] == "yolov2-tiny-voc" and not server.requests
    cli("convert", f"weights={weights}", f"cfg={write(tmp_path / 'tiny.cfg', cfg_text(TINY_VOC))}", "output_dir=tiny")
    assert_gives("tiny/model.pt", *case)
    assert detector.load("tiny/model.pt").classes == [*VOC_CLASSES]
    assert "yolov2-tiny-coco" in mistake("predict", "checkpoint=yolov2-tiny", f"source={tmp_path}/data/val")


def test_yolov2_for_coco_runs_at_its_published_size_whatever_was_cached(server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DETECTOR_MIRROR", server.url)
    weights = write(weights_folder() / "yolov2.weights", np.array([0, 2, 0, 0, 0], "<i4").tobytes())
    os.truncate(weights, 20 + 4 * 50_983_561)
    write(weights_folder() / "detector-yolov2-coco.pt", "A conversion at 416 pixels.")
    model = detector.load("yolov2-coco").model
    assert (model.preprocessing.wh, server.requests) == ((608, 608), [])
    assert model.head.anchors_wh[0].tolist() == pytest.approx([0.57273, 0.677385])  # In cells, as in Darknet's .cfg.
    assert PUBLISHED["yolov2-coco"].hosts[0] == "https://data.pjreddie.com/files"


@torch.no_grad()
def test_torchvisions_ssd_gives_its_own_boxes_and_scores(server, monkeypatch, tmp_path):  # noqa: F811
    entry, official = PUBLISHED["ssd300-coco"], SSD300_VGG16_Weights.COCO_V1
    assert f"{entry.hosts[0]}/{entry.file}" == official.url
    torch.manual_seed(0)
    peer = ssd300_vgg16(weights_backbone=None, detections_per_img=1000).eval()
    torch.save(peer.state_dict(), file := tmp_path / "seeded.pth")
    monkeypatch.setenv("DETECTOR_MIRROR", server.url)
    server.files[f"/{entry.file}"] = file.read_bytes()
    assert "SHA256" in mistake("export", "checkpoint=ssd300-coco")
    verify = partial(verify_digest, algorithm="sha256", start=hashlib.sha256(file.read_bytes()).hexdigest())
    monkeypatch.setitem(PUBLISHED, "ssd300-coco", replace(entry, verify=verify))

    (theirs,) = peer([torch.from_numpy(IMAGE).permute(2, 0, 1) / 255])
    names = np.array(official.meta["categories"])[theirs["labels"]]
    named = np.flatnonzero(names != "N/A")[:200]
    ours = detector.load("ssd300-coco", threshold=None, precision="fp32")(IMAGE)
    np.testing.assert_allclose(ours.scores, theirs["scores"][named], atol=1e-3)
    for name, box in zip(names[named[:150]], theirs["boxes"][named[:150]].numpy(), strict=True):
        assert abs(ours.boxes[np.array(ours.names) == name] - box).max(axis=1).min() < 0.05
    cli("convert", f"weights={file}", "output_dir=converted")
    assert len(detector.load(Path("converted/model.pt")).classes) == 80
