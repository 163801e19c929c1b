import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import detector
from benchmarks.peers import import_lightnet
from detector.datasets.published import VOC_CLASSES
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from tests.helpers import cli, mistake, model_of, write

IMAGES = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (1, 160, 160, 3), np.uint8))


@torch.no_grad()
def test_darknet_weights_convert_export_and_agree_with_lightnet(generated_darknet_file, tmp_path):
    cli("convert", f"weights={generated_darknet_file}", f"output_dir={tmp_path}")
    model = detector.load(tmp_path / "model.pt").model
    assert (model.classes, model.preprocessing.resize, model.preprocessing.std) == (
        [*VOC_CLASSES],
        "letterbox",
        (255,) * 3,
    )
    cli("export", f"checkpoint={tmp_path / 'model.pt'}", "format=darknet", f"output_dir={tmp_path}")
    assert (tmp_path / "model.weights").read_bytes() == generated_darknet_file.read_bytes()

    peer = import_lightnet().models.YoloV2(20).eval()
    peer.load(str(tmp_path / "model.weights"))
    expected = peer(IMAGES.permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1).reshape(1, -1, 25)
    torch.testing.assert_close(model(IMAGES).raw, expected, atol=1e-3, rtol=1e-3)

    sections = [block.splitlines() for block in (tmp_path / "model.cfg").read_text().split("\n\n")]
    assert [lines[1] for lines in sections if lines[0] == "[route]"] == ["layers=-9", "layers=-1,-4"]
    assert [lines[0] for lines in sections].count("[convolutional]") == 23
    names = write(tmp_path / "own.names", "\n".join(f"n{number}" for number in range(20)))
    assert "cfg=" in mistake("convert", f"weights={generated_darknet_file}", f"names={names}")
    cfg = write(tmp_path / "own.cfg", (tmp_path / "model.cfg").read_text().replace("416", "320").replace("1.3221", "2"))
    cli(
        "convert", f"weights={generated_darknet_file}", f"names={names}", f"cfg={cfg}", f"output_dir={tmp_path / 'own'}"
    )
    own = detector.load(tmp_path / "own/model.pt").model
    assert (own.classes[3], own.preprocessing.size, own.head.anchors_wh[0, 0]) == ("n3", 320, 2)


def test_only_darknets_own_layers_export_to_it(tmp_path):
    write_checkpoint(make_checkpoint(model_of("experiment=demo")), tmp_path / "ssd.pt")
    assert "format=onnx" in mistake("export", f"checkpoint={tmp_path / 'ssd.pt'}", "format=darknet")


def test_only_int8_needs_onnxruntime(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    write_checkpoint(make_checkpoint(model_of("experiment=demo", "model.size=64")), tmp_path / "ssd.pt")
    assert "model.onnx" in cli("export", f"checkpoint={tmp_path / 'ssd.pt'}")
    assert "needs onnxruntime" in mistake("export", f"checkpoint={tmp_path / 'ssd.pt'}", "precision=int8")


def ssd_pytorch_state(classes):
    widths = [3, 64, 64, 128, 128, 256, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024]
    places = [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28, 31, 33]
    shapes = {f"vgg.{place}": (widths[n + 1], widths[n], 1 if place == 33 else 3) for n, place in enumerate(places)}
    widths = [1024, 256, 512, 128, 256, 128, 256, 128, 256]
    shapes |= {f"extras.{n}": (widths[n + 1], widths[n], 3 if n % 2 else 1) for n in range(8)}
    for n, (width, priors) in enumerate(zip([512, 1024, 512, 256, 256, 256], [4, 6, 6, 6, 4, 4], strict=True)):
        shapes |= {f"loc.{n}": (priors * 4, width, 3), f"conf.{n}": (priors * (classes + 1), width, 3)}
    torch.manual_seed(0)
    state = {"L2Norm.weight": 20 * torch.rand(512)}
    for name, (outputs, inputs, kernel) in shapes.items():
        deviation = (2 / (inputs * kernel**2)) ** 0.5 / (100 if name == "vgg.0" else 1)
        state |= {
            f"{name}.weight": deviation * torch.randn(outputs, inputs, kernel, kernel),
            f"{name}.bias": torch.randn(outputs) / 9,
        }
    return state


def plain_ssd(state, images):
    """The paper's network, layer by layer, from ssd.pytorch's names."""

    def conv(name, x, **options):
        return F.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], **options)

    x, sources = (images - torch.tensor([123.0, 117, 104])).permute(0, 3, 1, 2), []
    for places in [(0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)]:
        for place in places:
            x = conv(f"vgg.{place}", x, padding=1).relu()
        if place == 21:
            sources.append(F.normalize(x) * state["L2Norm.weight"][:, None, None])
        x = F.max_pool2d(x, 3, 1, 1) if place == 28 else F.max_pool2d(x, 2, ceil_mode=True)
    sources.append(conv("vgg.33", conv("vgg.31", x, padding=6, dilation=6).relu()).relu())
    for pair in range(4):
        options = {"stride": 2, "padding": 1} if pair < 2 else {}
        sources.append(conv(f"extras.{2 * pair + 1}", conv(f"extras.{2 * pair}", sources[-1]).relu(), **options).relu())
    return [
        torch.cat(
            [conv(f"{part}.{n}", x, padding=1).permute(0, 2, 3, 1).flatten() for n, x in enumerate(sources)]
        ).view(1, 8732, -1)
        for part in ("loc", "conf")
    ]


@torch.no_grad()
def test_converted_ssd_pytorch_weights_give_the_papers_network(tmp_path):
    torch.save(state := ssd_pytorch_state(classes=2), tmp_path / "ssd.pth")
    assert "has 2 classes" in mistake("convert", f"weights={tmp_path / 'ssd.pth'}")
    cli("convert", f"weights={tmp_path / 'ssd.pth'}", "classes=[red car,猫]", f"output_dir={tmp_path}")
    model = detector.load(tmp_path / "model.pt").model
    images = torch.randint(0, 256, (1, 300, 300, 3), dtype=torch.uint8)
    assert model.classes == ["red car", "猫"]
    torch.testing.assert_close(list(model(images)[:2]), plain_ssd(state, images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("content", [b"", b"<html>", bytes(4000)])
def test_a_wrong_weight_file_is_named(content, tmp_path):
    for name in ("a.weights", "a.pth"):
        assert name in mistake("convert", f"weights={write(tmp_path / name, content)}")
