"""What a weight file does not say of its model: the classes' names, and the settings."""

from detector.datasets.published import COCO_CLASSES, VOC_CLASSES
from detector.errors import DetectorError
from detector.settings.value import Settings

PUBLISHED_CLASSES = {"voc": VOC_CLASSES, "coco": COCO_CLASSES}


def class_names(given: list[str] | None, count: int, file: object) -> list[str]:
    """Names for the `count` classes of a file: those given, or else VOC's or COCO's by their number."""
    for classes in PUBLISHED_CLASSES.values() if given is None else [given]:
        if len(classes) == count:
            return list(classes)
    problem = "Name them with classes=[a,b] or names=FILE" if given is None else f"You named {len(given)}"
    raise DetectorError(f"{file} has {count} classes. {problem}. The background needs no name.")


def published_data(classes: list[str]) -> str | None:
    return next((name for name, known in PUBLISHED_CLASSES.items() if list(known) == classes), None)


def paper_settings(classes: list[str], *overrides: str, priors_of: str | None = None) -> Settings:
    """priors_of: the data set whose priors or anchors the model has, if not that of its classes."""
    from detector.settings.resolving import training_settings  # It imports Hydra, which `load` seldom needs.

    data = published_data(classes)
    settings = training_settings(f"data={priors_of or data or 'voc'}", *overrides)
    return settings.select("backbone", "model", "choices").with_values({"choices.data": data})
