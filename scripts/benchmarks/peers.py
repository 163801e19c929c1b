"""torchvision and lightnet, at their best settings, and the usual Python scorer."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import tv_tensors
from torchvision.models.detection import ssd
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.ops import box_convert
from torchvision.transforms import v2

from benchmarks.resnet_features import ResNetFeatures
from detector.datasets.index import DatasetIndex
from detector.models.backbones.vgg import VGG16
from detector.models.detector import Detector
from detector.runtime.parallel import worker_context
from detector.structures import Detections, Targets

ENDLESS = 10**9


def torchvision_ssd(classes: int, features: nn.Module | None = None) -> Any:
    """`ssd300_vgg16`, or SSD on other features, with VOC's prior sizes in place of COCO's, and every layer trained."""
    priors = DefaultBoxGenerator(
        [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        scales=[0.1, 0.2, 0.37, 0.54, 0.71, 0.88, 1.05],
        steps=[8, 16, 32, 64, 100, 300],
    )
    if features is None:
        with torch.device("meta"):
            vgg = torchvision.models.vgg16()  # Its dense layers are never used.
        vgg.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        features = ssd._vgg_extractor(vgg, False, 5)
    return ssd.SSD(features, priors, (300, 300), classes + 1)


@torch.no_grad()
def torchvision_twin(model: Detector) -> Any:
    """torchvision's SSD300 with our weights."""

    def convolutions(*modules: nn.Module) -> list[Any]:
        return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d)]

    head: Any = model.head
    if isinstance(model.backbone, VGG16):
        peer = torchvision_ssd(len(model.classes))
    elif model.settings["backbone"].get("name", "").startswith("resnet18."):
        resnet = torchvision.models.resnet18()
        resnet.load_state_dict(model.backbone.get_submodule("net").state_dict(), strict=False)
        peer = torchvision_ssd(len(model.classes), ResNetFeatures(resnet))
    else:
        raise SystemExit("torchvision's side is built for backbone=vgg16 and backbone=resnet18.")
    for ours, theirs in zip(convolutions(model.backbone, head.extras), convolutions(peer.backbone), strict=True):
        theirs.load_state_dict(ours.state_dict())
    for ours, boxes, classes in zip(
        *map(convolutions, [head.predictors, peer.head.regression_head, peer.head.classification_head]), strict=True
    ):
        for name, values in ours.state_dict().items():
            by_prior = values.unflatten(0, (-1, 5 + len(model.classes)))
            boxes.get_parameter(name).copy_(by_prior[:, :4].flatten(0, 1))
            classes.get_parameter(name).copy_(by_prior[:, 4:].flatten(0, 1))
    return peer.to(model.mean.device, memory_format=torch.channels_last).eval()


def torchvision_targets(targets: Targets) -> list[dict[str, Tensor]]:
    return [
        {"boxes": 300 * boxes[real], "labels": labels[real] + 1} for boxes, labels, real in zip(*targets, strict=True)
    ]


def lightnet_targets(targets: Targets) -> Tensor:
    """On the CPU, where lightnet builds its targets."""
    labels = torch.where(targets.mask, targets.labels, -1)[..., None]
    return torch.cat([labels, box_convert(targets.boxes, "xyxy", "cxcywh")], dim=-1).cpu()


def import_lightnet() -> Any:
    """It imports brambox, which today's setuptools cannot build, for data frames of boxes that are never used here."""
    sys.modules.setdefault("brambox", ModuleType("brambox"))
    return importlib.import_module("lightnet")


def lightnet_loss(classes: int) -> Any:
    lightnet = import_lightnet()
    return lightnet.network.loss.RegionLoss(classes, lightnet.util.Anchors.YoloV2_VOC, 32)


class TorchvisionSamples(Dataset[Any]):
    """The `ssd` preset of torchvision's detection reference, on tensors or on PIL images, resized to 300."""

    def __init__(self, index: DatasetIndex, on_tensors: bool, augment: bool = True) -> None:
        self.index, self.on_tensors, self.trainable = index, on_tensors, index.trainable()
        augmentation = [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), Image.Image: (123, 117, 104), "others": 0}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
        ]
        self.transform = v2.Compose(
            [*(augmentation if augment else []), v2.Resize((300, 300), antialias=augment), v2.ToImage()]
        )

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, image: int) -> tuple[Tensor, dict[str, Tensor]]:
        index = self.index
        rows = index.starts[image] + np.flatnonzero(self.trainable[index.rows(image)])
        picture = Image.open(index.paths[image]).convert("RGB")
        boxes = tv_tensors.BoundingBoxes(
            index.boxes[rows], format="XYXY", canvas_size=picture.size[::-1], dtype=torch.float32
        )
        target = {"boxes": boxes, "labels": torch.from_numpy(index.labels[rows] + 1)}
        picture, target = self.transform(v2.functional.to_image(picture) if self.on_tensors else picture, target)
        return picture.as_subclass(Tensor), {name: value.as_subclass(Tensor) for name, value in target.items()}


def torchvision_loader(
    samples: TorchvisionSamples, batch_size: int, workers: int, pin: bool, shuffle: bool = True
) -> Iterator[Any]:
    sampler = RandomSampler(samples, replacement=True, num_samples=ENDLESS) if shuffle else None
    options: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": worker_context() if workers else None}
    return iter(DataLoader(samples, batch_size, sampler=sampler, collate_fn=_stack, pin_memory=pin, **options))


def _stack(samples: Sequence[tuple[Tensor, Any]]) -> tuple[Tensor, list[Any]]:
    return torch.stack([image for image, _ in samples]), [target for _, target in samples]


def usual_voc07_map(index: DatasetIndex, found: Detections) -> float:
    """A loop over detections with NumPy inside, as py-faster-rcnn and most ports since have it."""
    aps = []
    for label in np.unique(index.labels[~index.ignored]):
        truths: dict[int, list[int]] = {}
        for row in np.flatnonzero(index.labels == label).tolist():
            truths.setdefault(index.box_images[row], []).append(row)
        boxes_of: dict[int, Any] = {image: index.boxes[rows] for image, rows in truths.items()}
        own = found.select(found.labels == label)
        own, taken, outcomes = own.select(np.argsort(-own.scores, kind="stable")), set(), []
        for image, box in zip(own.images, own.boxes, strict=True):
            overlaps, boxes = np.zeros(1), boxes_of.get(image)
            if boxes is not None:
                width = np.maximum(np.minimum(boxes[:, 2], box[2]) - np.maximum(boxes[:, 0], box[0]), 0)
                height = np.maximum(np.minimum(boxes[:, 3], box[3]) - np.maximum(boxes[:, 1], box[1]), 0)
                areas = (box[2] - box[0]) * (box[3] - box[1]) + (boxes[:, 2] - boxes[:, 0]) * (
                    boxes[:, 3] - boxes[:, 1]
                )
                overlaps = width * height / (areas - width * height)
            if boxes is None or overlaps.max() < 0.5:
                outcomes.append(False)
            elif not index.difficult[row := truths[image][overlaps.argmax()]]:
                outcomes.append(row not in taken)
                taken.add(row)
        hits = np.cumsum(outcomes)
        recall, precision = hits / (~index.ignored & (index.labels == label)).sum(), hits / np.arange(1, len(hits) + 1)
        aps.append(np.mean([precision[recall >= level].max(initial=0) for level in np.arange(0, 1.1, 0.1)]))
    return float(np.mean(aps))
