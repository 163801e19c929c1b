"""The scores that sum up an evaluation, and their order."""

HEADLINES = ("voc07_map", "voc_map", "coco_ap50", "coco_ap", "coco_ap75")
_OTHER_NAMES = {"coco_ap50": "mAP50", "coco_ap": "mAP50-95", "coco_ap75": "mAP75"}


def leading(best_by: str) -> tuple[str, str]:
    """The two scores to judge a model by: of the same kind as the one that chooses best.pt."""
    return ("coco_ap50", "coco_ap") if best_by.startswith("coco") else ("voc07_map", "voc_map")


def in_order(best_by: str) -> list[str]:
    return [*dict.fromkeys([*leading(best_by), *HEADLINES])]


def title(name: str) -> str:
    """A score's key in metrics.json, after the name that most people know it by."""
    return f"{_OTHER_NAMES[name]} ({name})" if name in _OTHER_NAMES else name
