"""Several folders as one data set. A class that a folder does not list is unknown there, and not absent."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detector.datasets.labels import Labels, Role, Split
from detector.names import match_names

log = logging.getLogger(__name__)


def share_classes(parts: Sequence[Labels]) -> list[str]:
    """Gives all objects the first spelling of their class, and marks what each image was not labelled for."""
    classes: list[str] = []
    spellings = []
    for part in parts:
        own = sorted({*part.classes, *(name for image in part.images() for name, *_ in image.objects)})
        known = match_names(own, classes)
        spellings.append({name: classes[known[name]] if name in known else name for name in own})
        classes += [name for name in own if name not in known]
    for part, spelling in zip(parts, spellings, strict=True):
        unknown = frozenset(classes) - {*spelling.values()}
        if unknown:
            names = ", ".join(sorted(unknown))
            log.info("%s does not list these classes, so they are not learnt or scored there: %s", part.folder, names)
        for image in part.images():
            image.objects = [(spelling[name], *rest) for name, *rest in image.objects]  # type: ignore[misc]
            image.unknown = unknown
    return classes


def joined_roles(parts: Sequence[Labels]) -> dict[Role, Split]:
    """A folder with nothing to score on is only trained on. If all are so, there is no role but `train`."""
    roles: dict[Role, Split] = {"train": _joined([part.roles["train"] for part in parts])}
    if scored := [part.roles for part in parts if part.roles["eval"].images]:
        roles["eval"] = _joined([own["eval"] for own in scored])
        if all(own.get("val") is own["eval"] for own in scored):
            roles["val"] = roles["eval"]
        elif apart := [own["val"] for own in scored if own.get("val", own["eval"]) is not own["eval"]]:
            roles["val"] = _joined(apart)
    return roles


def by_place(parts: Sequence[Labels], home: Path) -> tuple[dict[str, Split], dict[str, str]]:
    """The folders' splits and their unused files, under names that say where in `home` they are."""
    places = [Path(part.folder or home).relative_to(home).as_posix() for part in parts]
    splits = {f"{at}/{name}": s for at, part in zip(places, parts, strict=True) for name, s in part.splits.items()}
    unused = {f"{at}/{file}": why for at, part in zip(places, parts, strict=True) for file, why in part.unused.items()}
    return splits, unused


def _joined(splits: Sequence[Split]) -> Split:
    """The ids of one folder's COCO file mean nothing in another's."""
    return replace(Split.join(splits), name=" + ".join(dict.fromkeys(split.name for split in splits)), category_ids={})
