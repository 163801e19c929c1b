"""Reads Darknet's .cfg files."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from detector.datasets.labels import LabelError, read_text, reading
from detector.models.backbones.cfg import ACTIVATIONS, Layer

ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}
# Keys that change what a layer computes, and the only value that each may have here.
FIXED = {
    "net": {"channels": "3"},
    "convolutional": {"groups": "1", "dilation": "1", "binary": "0", "xnor": "0", "flipped": "0", "antialiasing": "0"},
    "maxpool": {"maxpool_depth": "0", "antialiasing": "0"},
    "route": {"groups": "1"},
    "reorg": {"reverse": "0", "flatten": "0", "extra": "0"},
    "region": {"coords": "4", "softmax": "1", "background": "0", "tree": ""},
}


@dataclass(frozen=True)
class Cfg:
    size: int | list[int]
    layers: list[Layer]  # All but the last convolution and the region.
    anchors: list[list[float]]
    classes: int

    @property
    def stride(self) -> int:
        """Of the last layer."""
        strides = [1]
        for layer in self.layers:
            strides.append(strides[layer["layers"][0] + 1] if "layers" in layer else strides[-1] * layer["stride"])
        return strides[-1]


@dataclass(frozen=True)
class _Section:
    kind: str
    line: int
    keys: dict[str, str]

    def error(self, cause: str) -> LabelError:
        return LabelError(f"[{self.kind}] at line {self.line} {cause}")

    def numbers(self, key: str) -> list[float]:
        with suppress(ValueError):
            values = [float(value) for value in self.keys.get(key, "").replace(",", " ").split()]
            if values and all(map(math.isfinite, values)):
                return values
        raise self.error(f"needs a number for {key}")

    def whole(self, key: str, default: int | None = None, least: int = 1) -> int:
        value, *more = [default] if key not in self.keys and default is not None else self.numbers(key)
        if more or value < least or value != int(value):
            raise self.error(f"has {key}={self.keys[key]}, and needs a whole number of {least} or more")
        return int(value)


def read_cfg(path: Path) -> Cfg:
    with reading(path):
        return _network(_sections(read_text(path)))


def _sections(text: str) -> list[_Section]:
    sections: list[_Section] = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not (line := re.split("[#;]", line)[0].strip()):
            continue
        if title := re.fullmatch(r"\[\s*(\w+)\s*]", line):
            sections.append(_Section(ALIASES.get(title[1], title[1]), number, {}))
        elif sections and "=" in line:
            sections[-1].keys.setdefault(*map(str.strip, line.split("=", 1)))  # Darknet too takes the first.
        else:
            raise LabelError(f"line {number} is neither a [section] nor a key=value within one")
    if others := dict.fromkeys(f"[{section.kind}]" for section in sections if section.kind not in FIXED):
        known = "convolutional, maxpool, route, reorg and region"
        raise LabelError(f"it has {', '.join(others)}, and only YOLOv2's layers are read: {known}")
    for section in sections:
        for key, value in FIXED[section.kind].items():
            if section.keys.get(key, "0" if key == "softmax" else value) != value:
                raise section.error(f"has {key}={section.keys.get(key, 0)}, which YOLOv2 does not use")
    return sections


def _network(sections: list[_Section]) -> Cfg:
    if not re.fullmatch("net( (?!net|region)[a-z]+)+ convolutional region", " ".join(s.kind for s in sections)):
        raise LabelError("a YOLOv2 .cfg has one [net], layers that end in a [convolutional], and one [region]")
    net, *middle, region = sections
    *layers, last = (_layer(section, number) for number, section in enumerate(middle))
    values, classes, count = region.numbers("anchors"), region.whole("classes", 20), region.whole("num", 1)
    if len(values) != 2 * count or min(values) <= 0:
        raise region.error(f"has num={count}, and so needs {2 * count} positive numbers for anchors")
    predictor = {"filters": count * (5 + classes), "size": 1, "stride": 1, "padding": 0}
    for key, value in (predictor | {"batch_normalize": 0, "activation": "linear"}).items():
        if last[key] != value:
            raise middle[-1].error(f"has {key}={last[key]}, where {count} anchors and {classes} classes need {value}")
    width, height = net.whole("width"), net.whole("height")
    anchors = [values[start : start + 2] for start in range(0, len(values), 2)]
    return Cfg(width if width == height else [width, height], layers, anchors, classes)


def _layer(section: _Section, number: int) -> Layer:
    """With Darknet's defaults filled in."""
    if section.kind == "route":
        sources = [int(source + number if source < 0 else source) for source in section.numbers("layers")]
        if not all(0 <= source < number for source in sources):
            raise section.error("names a layer that does not come before it")
        return {"type": "route", "layers": sources}
    stride = section.whole("stride", 1)
    layer: Layer = {"type": section.kind, "stride": stride}
    if section.whole("stride_x", stride) != stride or section.whole("stride_y", stride) != stride:
        raise section.error("has a stride for each axis, which YOLOv2 does not use")
    if section.kind == "maxpool":
        layer["size"] = size = section.whole("size", stride)
        if section.whole("padding", size - 1, least=0) != size - 1:
            raise section.error("has its own padding, which YOLOv2 does not use")
    elif section.kind == "convolutional":
        size, activation = section.whole("size", 1), section.keys.get("activation", "logistic")
        if activation not in ACTIVATIONS:
            raise section.error(f"has activation={activation}, which is not one of {', '.join(ACTIVATIONS)}")
        padding = size // 2 if section.whole("pad", 0, least=0) else section.whole("padding", 0, least=0)
        layer |= {"filters": section.whole("filters", 1), "size": size, "padding": padding, "activation": activation}
        layer["batch_normalize"] = section.whole("batch_normalize", 0, least=0)
    return layer
