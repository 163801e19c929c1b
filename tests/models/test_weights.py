import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

import detector
from detector.errors import DetectorError
from detector.inference.frozen import can_freeze, freeze
from detector.models.backbones.darknet import Darknet19
from detector.models.backbones.timm_model import TimmBackbone
from detector.models.backbones.vgg import VGG16
from detector.models.checkpoint import make_checkpoint, read_checkpoint, write_checkpoint
from detector.models.layers import RescalableConv, rescale_activations
from detector.models.weights.files import weights_folder
from detector.models.weights.transfer import transfer_weights
from tests.helpers import mistake, model_of, write

IMAGES = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 128, 128, 3), np.uint8))


def test_vgg_computes_what_torchvisions_classifier_does(tmp_path):
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    state = {f"features.{name}": value for name, value in features.state_dict().items()}
    # Views of one row each, so that the file is small.
    state["classifier.0.weight"] = torch.arange(512 * 49.0).expand(4096, -1)
    state["classifier.3.weight"] = torch.arange(4096.0).expand(4096, -1)
    state["classifier.0.bias"] = state["classifier.3.bias"] = torch.arange(4096.0)
    torch.save(state, tmp_path / "vgg.pth")
    backbone = VGG16((8, 16))
    backbone.load_pretrained(tmp_path / "vgg.pth")

    pixels = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(backbone(pixels)[0], features[:23](pixels))
    conv6, conv7 = backbone.convolutions()[-2:]
    assert conv6.weight[5, 1].flatten().tolist() == [49 + tap for tap in (0, 3, 6, 21, 24, 27, 42, 45, 48)]
    assert conv7.weight[0, :3].flatten().tolist() == conv6.bias[:3].tolist() == [0, 4, 8]


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k"])
def test_timm_weights_put_in_place_by_hand_give_timms_features(name):
    original = timm.create_model(name).eval()
    weights_folder().mkdir(parents=True)
    safetensors.torch.save_file(original.state_dict(), weights_folder() / f"{name}.safetensors")
    backbone = TimmBackbone(name, [8, 16]).eval()
    backbone.load_pretrained(None)
    pixels = torch.randn(2, 3, 64, 64)
    features = backbone(pixels)
    torch.testing.assert_close(features, original.forward_intermediates(pixels, intermediates_only=True)[2:4])
    sum(feature.sum() for feature in features).backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters())  # DDP needs every one used.


@pytest.mark.parametrize("make", [VGG16, Darknet19, lambda strides: TimmBackbone("resnet18", strides)])
def test_wrong_weight_files_are_named(make, tmp_path):
    backbone = make([16])
    torch.save({"other.weight": torch.zeros(3)}, tmp_path / "other.pth")
    write(tmp_path / "page.pth", "<!DOCTYPE html><html>Not found</html>")
    write(tmp_path / "short.weights", np.array([0, 1, 0, 0, 1, 2], "<i4").tobytes())
    for name in ("other.pth", "page.pth", "short.weights", "absent.pth"):
        with pytest.raises(DetectorError, match=name):
            backbone.load_pretrained(tmp_path / name)


def test_old_darknet_headers_are_four_bytes_shorter(tmp_path):
    path = write(
        tmp_path / "old", np.array([0, 1, 0, 7], "<i4").tobytes() + np.arange(19_831_776, dtype="<f4").tobytes()
    )
    backbone = Darknet19((16, 32))
    backbone.load_pretrained(path)
    first = backbone.stages[0]
    assert [first.norm.bias[0], first.norm.weight[0], first.norm.running_var[0], first.conv.weight[0, 0, 0, 1]] == [
        0,
        32,
        96,
        129,
    ]


@pytest.mark.parametrize("backbone", ["tiny", "resnet18", "mobilenetv3"])
def test_frozen_stages_keep_their_weights_and_statistics(backbone):
    model = model_of(f"backbone={backbone}", "model.size=128")
    model.backbone.freeze(2)
    before = {name: value.clone() for name, value in model.backbone.state_dict().items()}
    model.train()(IMAGES)
    moved = [
        not torch.equal(value, before[name])
        for name, value in model.backbone.state_dict().items()
        if "running_mean" in name
    ]
    learning = [parameter.requires_grad for parameter in model.backbone.parameters()]
    for flags in (moved, learning):
        assert flags == sorted(flags)
        assert set(flags) == {False, True}
    model.backbone.freeze(0, norms=True)
    assert not any(
        layer.training for layer in model.train().backbone.modules() if isinstance(layer, torch.nn.BatchNorm2d)
    )


def test_rescaling_gives_each_marked_convolution_an_rms_of_one():
    model, found = model_of("backbone=tiny", "model.size=128"), []
    statistics = [buffer.clone() for buffer in model.buffers()]
    rescale_activations(model, IMAGES)
    torch.testing.assert_close(list(model.buffers()), statistics)
    for layer in model.modules():
        if isinstance(layer, RescalableConv):
            layer.register_forward_hook(lambda _, __, output: found.append(output.relu().square().mean().item()))
    model(IMAGES)
    assert found == pytest.approx([1] * 8, rel=1e-3)


@pytest.mark.parametrize("model", ["ssd300", "yolov2"])
def test_transfer_keeps_the_outputs_of_classes_with_the_same_name(model):
    source = model_of(
        "experiment=demo", f"model={model}", "model.head.output_std=1", classes=["cat", "dog", "eel"]
    ).eval()
    target = model_of("experiment=demo", f"model={model}", classes=["eel", "fox", "gnu", "cat"]).eval()
    fresh = target.head.output_layers()[0].weight.clone().unflatten(0, (-1, 9))
    transfer_weights(source, target)
    old, new = (torch.cat(each(IMAGES)[:2], -1) if model == "ssd300" else each(IMAGES).raw for each in (source, target))
    torch.testing.assert_close(new[..., [0, 1, 2, 3, 4, 5, 8]], old[..., [0, 1, 2, 3, 4, 7, 5]])
    assert torch.equal(target.head.output_layers()[0].weight.unflatten(0, (-1, 9))[:, 6:8], fresh[:, 6:8])


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_file_cannot_run_code(tmp_path):
    torch.save({"format_version": 1, "model": RunsCode(tmp_path / "ran")}, tmp_path / "zipped.pt")
    write(tmp_path / "pickled.pt", pickle.dumps(RunsCode(tmp_path / "ran"), protocol=2))
    for read in (read_checkpoint, VGG16((8, 16)).load_pretrained):
        for name in ("zipped.pt", "pickled.pt"):
            with pytest.raises(DetectorError, match="not be safe"):
                read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "backbone",
    [
        {"_target_": "os.mkdir", "path": "ran"},
        {"_target_": "detector.models.weights.files.Path.mkdir"},
        {"_target_": "TinyNet", "width": {"_target_": "os.mkdir", "path": "ran"}},
        {"_target_": "TimmBackbone", "name": "local-dir:somewhere"},
        {"_target_": "TimmBackbone", "name": "resnet18", "checkpoint_path": "x"},
    ],
)
def test_a_checkpoint_can_name_only_known_architectures(backbone, tmp_path):
    checkpoint = make_checkpoint(model_of("experiment=demo"))
    checkpoint["settings"]["backbone"] = backbone
    write_checkpoint(checkpoint, path := tmp_path / "model.pt")
    with pytest.raises(DetectorError, match=r"model\.pt"):
        detector.load(path)
    assert mistake("export", f"checkpoint={path}")
    assert not os.listdir()  # noqa: PTH208


def test_damaged_and_newer_checkpoints_are_explained(tmp_path):
    path, checkpoint = tmp_path / "model.pt", make_checkpoint(model_of("experiment=demo"))
    write_checkpoint(checkpoint | {"format_version": 99}, path)
    with pytest.raises(DetectorError, match="Upgrade"):
        read_checkpoint(path)
    write(path, path.read_bytes()[:-100])
    with pytest.raises(DetectorError, match="cut short"):
        read_checkpoint(path)
    torch.save(checkpoint["weights"], path)
    with pytest.raises(DetectorError, match="not a checkpoint"):
        read_checkpoint(path)


def test_a_backbone_is_taken_out_of_a_detectors_file_by_its_prefix():
    original = timm.create_model("resnet10t")
    weights_folder().mkdir(parents=True)
    state = {f"model.backbone.{name}": value for name, value in original.state_dict().items()}
    safetensors.torch.save_file(state | {"model.queries": torch.zeros(2)}, weights_folder() / "whole.safetensors")
    backbone = TimmBackbone("resnet10t", [8], repository="someone/whole", prefix="model.backbone.")
    backbone.load_pretrained(None)
    torch.testing.assert_close(backbone.net.layer2.state_dict(), original.layer2.state_dict())


@pytest.mark.skipif(not can_freeze(torch.device("cpu"), torch.float32), reason="It needs oneDNN's kernels")
@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3", "tiny"])
@torch.no_grad()
def test_a_frozen_copy_gives_the_models_outputs_at_any_size(backbone):
    model = model_of("model=yolov2", f"backbone={backbone}", "model.head.channels=8", classes=2)
    for _ in range(20):  # BatchNorm's statistics must matter.
        model.train()(IMAGES[:, :64, :64])
    frozen = freeze(model.place(torch.device("cpu")).eval(), torch.float32)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in frozen.modules())
    for images in (IMAGES, IMAGES[:1, :64, :96]):
        torch.testing.assert_close(frozen(images).raw, model(images).raw, rtol=1e-3, atol=1e-3)
