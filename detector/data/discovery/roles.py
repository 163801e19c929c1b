"""Which split is trained on, which chooses the best model, and which gives the final score."""

from collections.abc import Callable

from detector.data.discovery.folder import split_in_name
from detector.data.discovery.splits import SplitFinder
from detector.data.labels import Problem, Role, Split

HoldOut = Callable[[Split], tuple[Split, Split]]  # Divides a split into a part to train on and a part to score.


def assign_roles(
    finder: SplitFinder, named: dict[Role, Split], hold_out: HoldOut, problems: list[Problem]
) -> dict[Role, Split]:
    """Train on train, choose on val and score test. `named` holds the splits that the user chose for any role."""
    found, passed_over = dict(finder.splits), []
    for name in ("val", "test"):
        if name in found and not found[name].is_labelled():
            cause = f"a split with no labelled objects is passed over: {name}, of {len(found[name].images)} images"
            problems.append(Problem(str(finder.folder.root), cause, "warning"))
            passed_over.append(found.pop(name))

    # The images of a split that was found go to the role that the user gave them, if any.
    train, final = named.get("train"), named.get("eval")
    test = _remainder(found.get("test"), train, named.get("val"))
    val = named.get("val") or _remainder(found.get("val"), train)
    if not train:
        pools = [found[name] for name in ("train", "trainval") if name in found]
        train = Split.join(pools) if pools else finder.everything.without(*passed_over)
        if pools and val and "val" not in named and val.paths() == train.paths():
            val = None  # Some exports name their one folder as both.
        if pools and test and test.paths() == train.paths():
            test = None
        if not pools and val and test and not train.without(val, test).images and "val" not in named:
            train, val = val, None
        train = train.without(val, final or test, test)

    final = final or test or val
    if not final:
        train, final = hold_out(train)
        val = final
    elif val and val.paths() == final.paths():
        val = final
    elif "val" not in named:
        val = _remainder(val, final) or (None if split_in_name(final.name) == "test" else final)
    return {"train": train, "val": val, "eval": final} if val else {"train": train, "eval": final}


def _remainder(split: Split | None, *others: Split | None) -> Split | None:
    rest = split.without(*others) if split else None
    return rest if rest and rest.is_labelled() else None


def assign_roles_by_rule_1(finder: SplitFinder, named: dict[Role, Split], hold_out: HoldOut) -> dict[Role, Split]:
    """One split both chooses and scores: test if there is one, else val. The other splits are trained on."""
    found, train, scored = finder.splits, named.get("train"), named.get("eval")
    if train and not scored:
        rests = (found[name].without(train) for name in ("test", "val") if name in found)
        scored = next((rest for rest in rests if rest.images), None)
    elif scored and not train:
        train = Split.join([s for name, s in found.items() if name != "test"] or [finder.everything]).without(scored)
    elif not train:
        scored = found.get("test") or found.get("val")
        others = [found[name] for name in ("train", "val", "trainval") if name in found and found[name] is not scored]
        train = Split.join(others) if others else finder.everything
        if scored and others and train.images and train.paths() == scored.paths():
            scored = None
        train = train.without(scored)
    if not scored:
        train, scored = hold_out(train)
    return {"train": train, "val": scored, "eval": scored}
