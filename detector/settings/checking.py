"""Checks settings against the annotations of the parts that take them."""

import json
from typing import Any, get_type_hints, is_typeddict

from pydantic import ConfigDict, TypeAdapter, ValidationError

from detector.errors import DetectorError, suggest
from detector.settings.hints import for_unread_key
from detector.settings.parts import locate, signature, takes_any_key
from detector.settings.value import AUTO, Settings

# What a value must be, for each of pydantic's kinds of error whose own words are Python's rather than a user's.
_REQUIREMENTS = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list, like [1,2]",
    "tuple_type": "a list, like [1,2]",
    "missing": "a longer list",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "{ge:g} or more",
    "less_than": "below {lt:g}",
    "less_than_equal": "{le:g} or less",
}


def check(node: Settings, declared: Any = None, prefix: str = "", unfitted: bool = False) -> None:
    """Raises DetectorError at the first wrong value, or key that nothing reads.

    A key's type is the annotation of the argument that it becomes. For the few keys that become no part's argument,
    it is given by `declared`, a TypedDict. While settings are `unfitted`, any value may be `auto`.
    """
    annotations = get_type_hints(declared, include_extras=True) if is_typeddict(declared) else {}
    if "_target_" in node:
        annotations = _arguments_of(node, prefix, annotations) | annotations
    elif prefix and annotations and (unread := [key for key in node if key not in annotations]):
        raise DetectorError(for_unread_key(prefix, unread[0], annotations))
    for key, value in node.items():
        parts = [entry for entry in value if isinstance(entry, Settings)] if isinstance(value, tuple) else []
        if isinstance(value, Settings):
            check(value, annotations.get(key), f"{prefix}{key}.", unfitted)
        elif parts:
            for number, part in enumerate(parts):
                check(part, prefix=f"{prefix}{key}.{number}.")
        elif key in annotations and not (unfitted and value == AUTO):
            _check_value(f"{prefix}{key}", value, annotations[key])


def _arguments_of(node: Settings, prefix: str, declared: dict[str, Any]) -> dict[str, Any]:
    """The annotations of a part's arguments. The part must take every key that is not declared."""
    part = locate(node._target_)
    if part.__module__.startswith("albumentations."):
        return {}  # It checks its own arguments, and takes more than it annotates.
    parameters = signature(part).parameters
    if not takes_any_key(part):
        for key in sorted(node.keys() - {"_target_", *parameters, *declared}):
            raise DetectorError(f"{prefix}{key} is no setting of {part.__name__}. {suggest(key, parameters)}")
    return {key: value.annotation for key, value in parameters.items() if value.annotation is not value.empty}


def _check_value(key: str, value: Any, annotation: Any) -> None:
    # As strict JSON, a list will do for a tuple and 1 for a float, but neither "1" nor true will do for a number.
    adapter = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
    text = json.dumps(value, ensure_ascii=False, default=str)
    try:
        adapter.validate_json(f"[{text}]".encode(errors="replace"), strict=True)
    except ValidationError as error:
        requirements = {
            _REQUIREMENTS[fault["type"]].format(**fault.get("ctx", {}))
            if fault["type"] in _REQUIREMENTS
            else fault["msg"].removeprefix("Input should be "): fault["input"]
            for fault in error.errors()
        }
        wrong = json.dumps(next(iter(requirements.values())), ensure_ascii=False)
        advice = " With fit=true, fitting fills in the keys that docs/fitting.md lists." if value == AUTO else ""
        subject = key if wrong == text else f"In {key}, an entry"
        raise DetectorError(f"{subject} must be {' or '.join(requirements)}, not {wrong}.{advice}") from None
