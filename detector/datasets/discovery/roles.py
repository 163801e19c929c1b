"""Which of a folder's splits is trained on, which chooses the best model, and which is scored."""

from collections.abc import Callable

from detector.datasets.discovery.folder import folder_of, split_in_name, split_of
from detector.datasets.discovery.merging import merge
from detector.datasets.discovery.splits import SplitFinder
from detector.datasets.labels import Problem, Role, Split

Divider = Callable[[Split, list[Problem]], tuple[Split, Split]]  # Makes a part to train on and a part to score.


def assign_roles(finder: SplitFinder, names: dict[Role, list[str]], divide: Divider) -> dict[Role, Split]:
    """Train on train, choose on val and score test. `names` holds the splits that the user chose for any role."""
    if names.get("eval") == ["train"] and not finder.find("train"):  # Then it stands for whatever is trained on.
        roles = assign_roles(finder, {role: own for role, own in names.items() if role != "eval"}, divide)
        return roles | {"eval": roles["train"]}
    named = {role: merge([*map(finder.named, own)]) for role, own in names.items()}
    found = dict(finder.splits)
    passed_over = [found.pop(name, None) for name in ("val", "test") if _is_passed_over(finder, name)]
    if "val" in found and "test" in found and found["val"].paths() == found["test"].paths():
        del found["test"]  # Some exports name one folder as both.

    # The images of a split that was found go to the role that the user gave them, if any.
    train, final = named.get("train"), named.get("eval")
    test = _remainder(found.get("test"), train, named.get("val"))
    val = named.get("val") or _remainder(found.get("val"), train)
    if not train:
        if pools := [found[name] for name in ("train", "trainval") if name in found]:
            train = Split.join(pools)
            # Some exports name their one folder as every split.
            val = None if val and "val" not in named and val.paths() == train.paths() else val
            test = None if test and test.paths() == train.paths() else test
        else:
            train = finder.everything.without(*passed_over)
            if val and test and "val" not in named and not train.without(val, test).images:
                train, val = val, None  # There is nothing else to train on.
        train = train.without(val, final, test)
        if "train" in found and train.paths() == found["train"].paths():
            train = found["train"]  # A trainval list added nothing.

    final = final or test or val
    if not final:
        train, final = divide(train.in_order(finder.folder.root), finder.contents.problems)
        val = final
    elif val and val.paths() == final.paths():
        val = final
    elif "val" not in named:
        val = _remainder(val, final) or (None if split_in_name(final.name) == "test" else final)
    return {"train": train, "val": val, "eval": final} if val else {"train": train, "eval": final}


def _is_passed_over(finder: SplitFinder, name: str) -> bool:
    """Whether there is a split or a folder of this name with no labelled objects, which is then reported."""
    folder, split = finder.folder, finder.splits.get(name)
    places = [place for place in folder.folders if split_of(place) == name]
    if split is None and places:
        inside = [image for file, image in finder.contents.images.items() if split_of(folder_of(file)) == name]
        split = Split(name, inside)
    if split is None or split.is_labelled():
        return False
    cause = f"a split with no labelled objects is passed over: {name}"
    finder.contents.problems.append(Problem(folder.path(next(iter(places), "")), cause, "warning"))
    finder.contents.reasons |= dict.fromkeys(map(folder.relative, split.paths()), "its split has no labelled objects")
    return True


def _remainder(split: Split | None, *others: Split | None) -> Split | None:
    rest = split.without(*others) if split else None
    return rest if rest and rest.is_labelled() else None
