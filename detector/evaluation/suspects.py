"""Likely mistakes in the labels: the places where a model disagrees with them most confidently."""

from typing import Literal, NamedTuple

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.voc import IOU_THRESHOLD, first_claims

MIN_SUSPICION, MAX_SUSPECTS = 0.1, 10_000
WEAK_EVIDENCE = 0.5  # Two scores that add up to less than this say little, whichever leads.
CLEAR_LEAD = 0.5  # One class scores three times as much as the other.
LOOSE_IOUS = 0.2, 0.7  # Below these a detection is of another object, and above them it agrees with the label.
# A disagreement is likely a wrong label if this share of the class's other detections of like score are right.
NEIGHBOURS, FEWEST_NEIGHBOURS, RELIABLE = 20, 5, 0.9
Kind = Literal["missing", "wrong class", "loose box"]


class Suspect(NamedTuple):
    kind: Kind
    suspicion: float  # From 0 to 1.
    image: int
    label_row: int | None  # In the index. None for a missing label.
    detection: int  # In the analysis's detections: what the model would have there.
    is_likely: bool  # If not, the model is more probably the one that is wrong.


def find_suspects(analysis: ErrorAnalysis) -> list[Suspect]:
    """Most suspect first. No label is in the list twice."""
    index, verdicts = analysis.index, analysis.verdicts
    found, (nearest, overlap) = verdicts.detections, (analysis.any_box, analysis.any_overlap)
    # With one more entry each, for the -1 of a detection that is near no label.
    labels, counts = np.append(index.labels, -1), np.append(~index.ignored, False)
    support = np.zeros(len(labels))  # The best score with which the model finds each label as it is.
    agrees = verdicts.overlap >= IOU_THRESHOLD
    np.maximum.at(support, verdicts.box[agrees], found.scores[agrees])

    # Detections come best first, so a label's first claim is its most confident one.
    on_other_class = analysis.wrong & ~agrees & (overlap >= IOU_THRESHOLD) & counts[nearest]
    wrong_class = first_claims(nearest, on_other_class)
    near = (verdicts.overlap >= LOOSE_IOUS[0]) & counts[verdicts.box]
    # A detection beside a label that is well found, as in a crowd, is of another object.
    is_its_best = first_claims(verdicts.box, near & (agrees | (found.scores > 2 * support[verdicts.box])))
    loose = is_its_best & (verdicts.overlap < LOOSE_IOUS[1]) & ~on_other_class
    missing = analysis.wrong & (overlap < IOU_THRESHOLD) & ~loose

    # A label vouches that an object is there, so what counts is the class's lead, and not the size of its score.
    lead = (found.scores - support[nearest]) / np.maximum(found.scores + support[nearest], WEAK_EVIDENCE)
    # A model can be good at one of these and poor at another: finding objects, naming them and framing them.
    on_object = verdicts.counted & (overlap >= IOU_THRESHOLD)
    finds = _is_reliable(analysis, verdicts.counted, verdicts.correct) & analysis.shown
    names = _is_reliable(analysis, on_object, agrees)
    frames = _is_reliable(analysis, verdicts.counted, verdicts.correct & (verdicts.overlap >= LOOSE_IOUS[1]))
    apart = verdicts.overlap < LOOSE_IOUS[0]  # If not, it may be a poor box for a label of its own class.
    kinds: list[tuple[Kind, np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = [
        ("missing", missing, found.scores, np.full(len(missing), -1), finds & apart),
        ("wrong class", wrong_class, lead, nearest, names & apart & (lead >= CLEAR_LEAD)),
        ("loose box", loose, found.scores * (1 - verdicts.overlap), verdicts.box, finds & frames & ~agrees),
    ]
    suspects = [
        Suspect(kind, float(suspicion[n]), int(found.images[n]), _row(rows[n]), int(n), bool(likely[n]))
        for kind, among, suspicion, rows, likely in kinds
        for n in np.flatnonzero(among & (suspicion >= MIN_SUSPICION))[:MAX_SUSPECTS]
    ]
    firsts: dict[tuple[int | None, int], Suspect] = {}
    for suspect in sorted(suspects, key=lambda suspect: -suspect.suspicion):
        firsts.setdefault((suspect.label_row, suspect.detection if suspect.label_row is None else 0), suspect)
    return [*firsts.values()][:MAX_SUSPECTS]


def _is_reliable(analysis: ErrorAnalysis, among: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """For each of these detections, whether nearly all of its class that are next to it in rank are right.

    A score alone says little: a weak model is often wrong at its highest, and a timid one right at low ones.
    """
    verdicts, shares = analysis.verdicts, np.zeros(len(is_right))
    for label in range(len(analysis.objects)):
        own = np.flatnonzero(among & (verdicts.detections.labels == label))
        # A class with few objects has few right detections to go by.
        if (others := min(NEIGHBOURS, analysis.objects[label] // 2, len(own) - 1)) >= FEWEST_NEIGHBOURS:
            first = (np.arange(len(own)) - others // 2).clip(0, len(own) - others - 1)
            running = np.append(0, is_right[own].cumsum())
            shares[own] = (running[first + others + 1] - running[first] - is_right[own]) / others
    return shares >= RELIABLE


def _row(row: int) -> int | None:
    return int(row) if row >= 0 else None


def describe(suspect: Suspect, analysis: ErrorAnalysis) -> dict[str, object]:
    """An entry of label_errors.json."""
    index, found, row, n = analysis.index, analysis.verdicts.detections, suspect.label_row, suspect.detection
    return {
        "file": str(index.paths[suspect.image]),
        "kind": suspect.kind,
        "suspicion": round(suspect.suspicion, 4),
        "likely": suspect.is_likely,
        "label": None if row is None else _named(index, index.labels[row], index.boxes[row]),
        "detection": _named(index, found.labels[n], found.boxes[n]) | {"score": round(float(found.scores[n]), 4)},
    }


def _named(index: DatasetIndex, label: int, box: np.ndarray) -> dict[str, object]:
    return {"class": index.classes[label], "box": box.astype(float).round(1).tolist()}
