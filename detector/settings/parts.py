"""From settings to objects. A part is a class that a dictionary of settings names under `_target_`.

Configs name a part by its import path. Stored settings hold only its class name, which is looked up among the parts
that configs name. So a file cannot choose what code runs, and moving a class orphans no file.
"""

import importlib
import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from detector.errors import DetectorError
from detector.settings.value import Settings

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
BACKBONE_KEYS = ("weights", "frozen_stages", "frozen_norms")  # Every backbone has these, beside its arguments.
OWN = "own:"  # Starts the stored name of a class from outside this package.


def build(node: Mapping[str, Any], /, without: Sequence[str] = (), **arguments: Any) -> Any:
    """Calls a node's `_target_` with its other keys, parts within them built first, and with `arguments`."""
    part = locate(node["_target_"])
    arguments = {key: _built(value) for key, value in node.items() if key not in ("_target_", *without)} | arguments
    try:
        signature(part).bind(**arguments)
    except TypeError as error:
        raise DetectorError(f"The settings do not fit {part.__name__}: {error}.") from None
    if part.__module__.startswith("detector."):
        return part(**arguments)
    with _users_code(f"Building {part.__name__}"):
        return part(**arguments)


def locate(target: Any) -> Callable[..., Any]:
    """The class that an import path or a stored name stands for."""
    if callable(target):
        return target
    path = str(target)
    if "." not in path or path.startswith("detector."):
        path = packaged_parts().get(stored_name(path), path)
    module, _, name = path.rpartition(".")
    if path.startswith(OWN):
        raise DetectorError(
            f"{path.removeprefix(OWN)} is a class of your own, which a file cannot ask for. Name it again as you "
            "did for training, with --config-dir and its option; in Python, pass it to load."
        )
    if not module:
        raise DetectorError(f"There is no part '{name}'. A _target_ is an import path, such as my_module.MyClass.")
    with _users_code(f"Importing {path}"):
        return getattr(importlib.import_module(module), name)


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """With each annotation evaluated, or left out if it needs a name that is imported for type checkers only."""
    with suppress(NameError):
        return inspect.signature(function, eval_str=True)
    from annotationlib import Format, ForwardRef

    parameters = []
    for parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.values():
        annotation = parameter.empty
        if isinstance(parameter.annotation, str):
            with suppress(NameError):
                annotation = ForwardRef(parameter.annotation, module=function.__module__).evaluate()
        parameters.append(parameter.replace(annotation=annotation))
    return inspect.Signature(parameters)


def inherited_by(target: str, node: Settings) -> dict[str, Any]:
    """The settings of a part that stay when another class takes its place: all for a subclass, else those it takes."""
    old, new = locate(node._target_), locate(target)
    if isinstance(old, type) and isinstance(new, type) and issubclass(new, old):
        return dict(node)
    taken = {*signature(new).parameters, *(signature(old).parameters if takes_any_key(new) else ()), *BACKBONE_KEYS}
    return {key: value for key, value in node.items() if key in taken}


def takes_any_key(part: Callable[..., Any]) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature(part).parameters.values())


def stored_name(target: str) -> str:
    module, _, name = target.rpartition(".")
    return OWN + name if module and module.partition(".")[0] != "detector" else name


def rename_parts(value: Any, rename: Callable[[str], str]) -> Any:
    """A copy of some settings, with `rename` applied to every `_target_`."""
    if isinstance(value, Mapping):
        return Settings({k: rename(str(v)) if k == "_target_" else rename_parts(v, rename) for k, v in value.items()})
    return [rename_parts(entry, rename) for entry in value] if isinstance(value, list | tuple) else value


def parts_named_in(folders: Iterable[Path], overrides: Iterable[str] = ()) -> dict[str, str]:
    """The import path of each part that these overrides or the configs in these folders name, by its stored name."""
    files = (path.read_text("utf-8", "replace") for folder in folders for path in sorted(folder.rglob("*.yaml")))
    paths = re.findall(r"_target_[:=] *['\"]?(\w+\.[\w.]+)", "\n".join([*files, *overrides]))
    return {stored_name(path): path for path in paths}


@cache
def packaged_parts() -> dict[str, str]:
    return parts_named_in([CONFIG_FOLDER])


def _built(value: Any) -> Any:
    if isinstance(value, Mapping):
        return build(value) if "_target_" in value else {key: _built(entry) for key, entry in value.items()}
    return [_built(entry) for entry in value] if isinstance(value, list | tuple) else value


@contextmanager
def _users_code(action: str) -> Iterator[None]:
    """Reports a failure in code that is not ours with the lines of that code, and none of ours."""
    try:
        yield
    except DetectorError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
        lines = "".join([*traceback.format_list(theirs), *traceback.format_exception_only(error)])
        if isinstance(error, ModuleNotFoundError) and not theirs:
            lines += "Your modules are looked for in --config-dir, in the current folder and on PYTHONPATH."
        raise DetectorError(f"{action} failed:\n{lines.rstrip()}") from error
