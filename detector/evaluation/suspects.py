"""Likely mistakes in the labels: the places where a model disagrees with them most confidently."""

from typing import Literal, NamedTuple

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.voc import IOU_THRESHOLD, first_claims

MIN_SUSPICION, MAX_SUSPECTS = 0.1, 10_000
WEAK_EVIDENCE = 0.5  # Two scores that add up to less than this say little, whichever leads.
LOOSE_IOUS = 0.2, 0.7  # Below these a detection is of another object, and above them it agrees with the label.
Kind = Literal["missing", "wrong class", "loose box"]


class Suspect(NamedTuple):
    kind: Kind
    suspicion: float  # From 0 to 1.
    image: int
    label_row: int | None  # In the index. None for a missing label.
    detection: int  # In the analysis's detections: what the model would have there.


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
    kinds: list[tuple[Kind, np.ndarray, np.ndarray, np.ndarray]] = [
        ("missing", missing, found.scores, np.full(len(missing), -1)),
        ("wrong class", wrong_class, lead, nearest),
        ("loose box", loose, found.scores * (1 - verdicts.overlap), verdicts.box),
    ]
    suspects = [
        Suspect(kind, float(suspicion[n]), int(found.images[n]), int(rows[n]) if rows[n] >= 0 else None, int(n))
        for kind, among, suspicion, rows in kinds
        for n in np.flatnonzero(among & (suspicion >= MIN_SUSPICION))[:MAX_SUSPECTS]
    ]
    firsts: dict[tuple[int | None, int], Suspect] = {}
    for suspect in sorted(suspects, key=lambda suspect: -suspect.suspicion):
        firsts.setdefault((suspect.label_row, suspect.detection if suspect.label_row is None else 0), suspect)
    return [*firsts.values()][:MAX_SUSPECTS]


def describe(suspect: Suspect, analysis: ErrorAnalysis) -> dict[str, object]:
    """An entry of label_errors.json."""
    index, found, row, n = analysis.index, analysis.verdicts.detections, suspect.label_row, suspect.detection
    return {
        "file": str(index.paths[suspect.image]),
        "kind": suspect.kind,
        "suspicion": round(suspect.suspicion, 4),
        "label": None if row is None else _named(index, index.labels[row], index.boxes[row]),
        "detection": _named(index, found.labels[n], found.boxes[n]) | {"score": round(float(found.scores[n]), 4)},
    }


def _named(index: DatasetIndex, label: int, box: np.ndarray) -> dict[str, object]:
    return {"class": index.classes[label], "box": box.astype(float).round(1).tolist()}
