"""Decoding and NMS, scoring, evaluation, prediction and the report."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import to_image

import detector
from benchmarks import peers
from benchmarks.common import Bench, Result, first_images, require_same
from detector.evaluation import metrics
from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.resampling import intervals, resample
from detector.evaluation.result_files import read_detections
from detector.evaluation.runner import SplitRunner
from detector.evaluation.suspects import find_suspects
from detector.evaluation.thresholds import choose_thresholds
from detector.images import read_image
from detector.inference.backends import TorchBackend
from detector.inference.nms import select_detections
from detector.inference.reporting import Reporting
from detector.interop import onnx
from detector.interop.int8 import quantize
from detector.loading.loader import default_workers
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from detector.models.detector import Detector
from detector.models.layers import rescale_activations
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.output import SSDOutput
from detector.reports.page import write_report
from detector.runtime.devices import autocast, choose_precision
from detector.structures import Detections

CPU_IMAGES = 32  # For the stages that run the network.
PEER_CPU_BATCH = 4  # Its fastest, of 1, 4 and 16.
REPORT_BUDGET_SECONDS = 5
# What a torchvision user would write in place of `detector predict`.
PEER_PREDICT = """
import json, pathlib, sys, torch, torchvision
from PIL import Image
from torchvision.transforms.v2.functional import to_image, to_pil_image
model, found = torch.load(sys.argv[1], weights_only=False), []
device, precision = sys.argv[4:]
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    image = to_image(Image.open(path).convert("RGB"))
    with torch.inference_mode(), torch.autocast(device, getattr(torch, precision), precision != "float32"):
        (result,) = model([image.to(next(model.parameters()).device) / 255])
    names = [str(label) for label in result["labels"].tolist()]
    drawn = torchvision.utils.draw_bounding_boxes(image, result["boxes"].float(), names)
    to_pil_image(drawn).save(f"{sys.argv[3]}/{path.name}")
    found.append({name: values.tolist() for name, values in result.items()})
pathlib.Path(sys.argv[3], "detections.json").write_text(json.dumps(found))
"""


@torch.no_grad()
def nms(bench: Bench) -> Result:
    """The headline is the worse of a trained model's sparse scores and an untrained one's, which all pass."""
    model, peer = bench.model(), peers.torchvision_ssd(bench.classes)
    priors = model.head.get_buffer("priors_cxcywh")
    corners, targets = box_convert(priors, "cxcywh", "xyxy"), bench.targets()[0]
    matches = match_priors(targets, corners, threshold=0.4)
    classes = torch.where(matches == UNMATCHED, 0, targets.labels.gather(1, matches.clamp(min=0)) + 1)
    noise = torch.randn(*matches.shape, 1 + bench.classes, device=bench.place)
    offsets = 0.5 * torch.randn(*matches.shape, 4, device=bench.place)

    def ours(output: SSDOutput) -> Detections:
        return select_detections(*model.head.decode(output), model.postprocessing)

    results = {}
    for name, logits in {
        "sparse": noise + 9 * torch.zeros_like(noise).scatter(2, classes[..., None], 1),
        "untrained": noise,
    }.items():
        output, count = SSDOutput(offsets, logits, priors), bench.batch
        outputs = {"bbox_regression": offsets, "cls_logits": logits}
        theirs = partial(peer.postprocess_detections, outputs, [300 * corners] * count, [(300, 300)] * count)
        # torchvision clips boxes before NMS, and Caffe after.
        boxes, scores = model.head.decode(output)
        found = select_detections(boxes.clamp(0, 1), scores, model.postprocessing)
        require_same("the sum of scores", found.scores.sum(), sum(own["scores"].sum().item() for own in theirs()), 1e-3)
        results[name] = bench.rates(count, ours=partial(ours, output), peer=theirs)
    ratios = {f"{name}_ratio": rates["ours"] / rates["peer"] for name, rates in results.items()}
    worst = min(results.values(), key=lambda rates: rates["ours"] / rates["peer"])
    return Result(worst["ours"], worst["peer"], "img/s", ratios)


def score(bench: Bench) -> Result:
    index = bench.test_split
    found = read_detections(bench.data / "results/voc07-yolov2", index)
    ours, peer = partial(metrics.score, index, found), partial(peers.usual_voc07_map, index, found)
    require_same("the mAP", ours()["voc07_map"], peer(), tolerance=1e-9)
    rates = bench.rates(len(found.scores), ours=ours, peer=peer)
    return Result(rates["ours"], rates["peer"], "detections/s", {})


def evaluate(bench: Bench) -> Result:
    index = bench.test_split if bench.on_gpu else first_images(bench.test_split, CPU_IMAGES)
    model = _sparse_model(bench).eval()
    twin, workers = peers.torchvision_twin(model), default_workers(bench.place)
    backend, found = TorchBackend(model, bench.batch_size), {}
    peer_batch = bench.batch_size or max(backend.batch_size, PEER_CPU_BATCH)

    def ours() -> None:
        with closing(SplitRunner(backend, index)) as runner:
            found["ours"] = runner.detect()
        metrics.score(index, found["ours"])

    @torch.inference_mode()
    def peer() -> None:
        samples = peers.TorchvisionSamples(index, on_tensors=True, augment=False)
        parts: list[Detections] = []
        for images, _ in peers.torchvision_loader(samples, peer_batch, workers, bench.on_gpu, shuffle=False):
            with autocast(bench.place, choose_precision(bench.place)):
                results = twin(list(images.to(bench.place, non_blocking=True) / 255))
            for result in results:
                boxes, scores, labels = (result[name].float().cpu().numpy() for name in ("boxes", "scores", "labels"))
                boxes = boxes / 300 * np.tile(index.image_sizes[len(parts)], 2)
                parts.append(Detections(np.full(len(scores), len(parts)), boxes, scores, labels.astype(int) - 1))
        found["peer"] = Detections.concatenate(parts)
        peers.usual_voc07_map(index, found["peer"])

    rates = bench.rates(len(index), ours=ours, peer=peer)
    # Of the best only, since torchvision clips boxes before NMS and so keeps other weak ones.
    our_sum, peer_sum = (np.sort(own.scores)[-len(index) :].sum() for own in found.values())
    require_same("the sum of the best scores", our_sum, peer_sum, tolerance=0.03)
    return Result(rates["ours"], rates["peer"], "img/s", {"images": len(index), "seconds": len(index) / rates["ours"]})


def predict(bench: Bench) -> Result:
    """One image and a folder, through Python and through the command. The headline is the worst of the four."""
    paths, model = bench.test_split.paths[:CPU_IMAGES].tolist(), _sparse_model(bench)
    twin, results = peers.torchvision_twin(model), {}
    twin.score_thresh, precision = 0.25, str(choose_precision(bench.place)).removeprefix("torch.")
    peer = partial(_peer_predictions, twin, choose_precision(bench.place))

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # For the class of the peer's features.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(make_checkpoint(model), folder / "ours.pt")
        torch.save(twin, folder / "peer.pt")
        predictor = detector.load(folder / "ours.pt", device=str(bench.place))
        best = max(found.scores.max(initial=0) for found in predictor(paths[:2]))
        require_same(
            "the best score",
            best,
            max(own["scores"].float().cpu().numpy().max(initial=0) for own in peer(paths[:2])),
            0.05,
        )
        for kind, own in {"image": paths[:1], "folder": paths}.items():
            (folder / kind).mkdir()
            for path in own:
                shutil.copy(path, folder / kind)
            results[f"python_{kind}"] = bench.rates(len(own), ours=partial(predictor, own), peer=partial(peer, own))
            run = partial(subprocess.run, check=True, capture_output=True, cwd=folder, env=environment)
            ours = [
                "-m",
                "detector",
                "predict",
                "checkpoint=ours.pt",
                f"source={kind}",
                "output_dir=out",
                f"trainer.device={bench.place}",
            ]
            commands = {"ours": ours, "peer": ["-c", PEER_PREDICT, "peer.pt", kind, ".", bench.place.type, precision]}
            results[f"command_{kind}"] = bench.rates(
                len(own), **{side: partial(run, [sys.executable, *c]) for side, c in commands.items()}
            )
    worst = min(results.values(), key=lambda rates: rates["ours"] / rates["peer"])
    ratios = {f"{name}_ratio": rates["ours"] / rates["peer"] for name, rates in results.items()}
    return Result(worst["ours"], worst["peer"], "img/s", ratios)


def int8(bench: Bench) -> Result:
    """The int8 export in onnxruntime, from files to boxes, beside torchvision in its best precision and in fp32."""
    paths, model = bench.test_split.paths[:CPU_IMAGES].tolist(), _sparse_model(bench).eval().cpu()
    twin, settings = peers.torchvision_twin(model), replace(model.postprocessing, score_threshold=0.25)
    twin.score_thresh = settings.score_threshold
    network = quantize(onnx.export_network(model), model, first_images(bench.test_split, 4))
    session = onnxruntime.InferenceSession(
        onnx.finished(
            network, model, settings, Reporting((0.25,) * len(model.classes), False), make_checkpoint(model)
        ).SerializeToString()
    )
    rates = bench.rates(
        len(paths),
        ours=lambda: [session.run(None, {"images": read_image(path)[None]}) for path in paths],
        peer=partial(_peer_predictions, twin, choose_precision(torch.device("cpu")), paths),
        fp32=partial(_peer_predictions, twin, torch.float32, paths),
    )
    return Result(rates["ours"], rates["peer"], "img/s", {"ratio_to_fp32": rates["ours"] / rates["fp32"]})


@torch.inference_mode()
def _peer_predictions(twin: Any, precision: torch.dtype, paths: list[str]) -> list[Any]:
    device = next(twin.parameters()).device
    with autocast(device, precision):
        return [twin([to_image(Image.open(path).convert("RGB")).to(device) / 255])[0] for path in paths]


def report(bench: Bench) -> Result:
    """It has no peer, so `peer` is its budget. SSD gives up to 200 detections an image: ten times these files'."""
    index = bench.test_split
    found, rng = read_detections(bench.data / "results/voc07-yolov2", index), np.random.default_rng(0)
    weaker = [found._replace(scores=found.scores * rng.uniform(0, 0.1, len(found.scores))) for _ in range(9)]

    def write(path: Path, found: Detections, figures: metrics.Metrics) -> None:
        analysis = ErrorAnalysis(index, found)
        write_report(path, analysis, find_suspects(analysis), figures, "voc07_map", {})

    def figures_of(found: Detections) -> metrics.Metrics:
        spread = intervals(resample(index, found, coco=False))
        return metrics.score(index, found) | {"intervals": spread} | choose_thresholds(index, found, 0.9)

    with tempfile.TemporaryDirectory() as folder:
        writers = {
            name: partial(write, Path(folder) / "report.html", own, figures_of(own))
            for name, own in {"few": found, "many": Detections.concatenate([found, *weaker])}.items()
        }
        rates = bench.rates(1, **writers)
    seconds = {"seconds": 1 / rates["few"], "seconds_with_ten_times_the_detections": 1 / rates["many"]}
    return Result(rates["many"], 1 / REPORT_BUDGET_SECONDS, "reports/s", seconds)


def _sparse_model(bench: Bench) -> Detector:
    """Random weights, scaled so that, as with a trained model, few priors pass the threshold."""
    model = bench.model("model.head.output_std=0.02", "model.head.object_prior=0.002")
    images = [model.preprocessing.prepare(read_image(path)) for path in bench.test_split.paths[:2]]
    rescale_activations(model, pixels := torch.from_numpy(np.stack(images)).to(bench.place))
    with torch.no_grad():
        for _ in range(30 * any(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.modules())):
            model(pixels)  # Gives BatchNorm the statistics of real images.
    return model
