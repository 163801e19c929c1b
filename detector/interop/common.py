"""What a weight file does not say of its model: the classes' names, and the settings."""

from detector.datasets.published import COCO_CLASSES, VOC_CLASSES
from detector.errors import DetectorError
from detector.settings.resolving import training_settings
from detector.settings.value import Settings

PUBLISHED_CLASSES = {"voc": VOC_CLASSES, "coco": COCO_CLASSES}


def class_names(given: list[str] | None, count: int | None, finding: str) -> list[str]:
    """Those given, or else VOC's or COCO's by their number. `finding` says what the file holds."""
    if given is not None:
        if count not in (None, len(given)):
            raise DetectorError(f"{finding}, but {len(given)} are named. The background needs no name.")
        return given
    for classes in PUBLISHED_CLASSES.values():
        if len(classes) == count:
            return list(classes)
    raise DetectorError(f"{finding}. Name them with classes=[a,b] or names=FILE.")


def published_data(classes: list[str]) -> str | None:
    return next((name for name, known in PUBLISHED_CLASSES.items() if list(known) == classes), None)


def paper_settings(classes: list[str], *overrides: str, priors_of: str | None = None) -> Settings:
    """priors_of: the data set whose priors or anchors the model has, if not that of its classes."""
    data = published_data(classes)
    settings = training_settings(f"data={priors_of or data or 'voc'}", *overrides)
    return settings.select("backbone", "model", "choices").with_values({"choices.data": data})
