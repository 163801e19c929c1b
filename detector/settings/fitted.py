"""Which settings `fit` may choose: those that nobody has typed, and that no config of the user's has changed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from omegaconf import OmegaConf

from detector.settings.command import Command
from detector.settings.parts import CONFIG_FOLDER, Settings, flatten, unflatten

PUBLISHED_MODELS = {"ssd300": "ssd", "ssd512": "ssd", "yolov2": "yolov2"}
# Whoever sets one of these has the published network in mind, at the size that its file states,
PUBLISHED_KEYS = (
    "model.strides", "model.head.priors", "model.head.extras", "model.head.l2_norm_scale", "model.head.anchors",
    "model.head.passthrough_channels", "loader.multi_scale",
)  # fmt: skip
NECK_KEYS = ("model.neck", "model.head.shapes")  # unless they also set one of these.
_RATE_KEYS = ("recipe.optimizer", "recipe.lr", "trainer.lr")
# Each of these is left as it is if one that it must agree with has been set.
DEPENDS_ON = {
    "recipe.lr": _RATE_KEYS,
    "recipe.usual_weight_rms": _RATE_KEYS,
    "model.resize": ("augment.resize",),
    "augment.window": ("augment",),
    "loader.mosaic": ("loader.mixup",),
}


@dataclass(frozen=True)
class OpenKeys:
    command: Command
    defaults: Settings  # What the chosen configs give, flat,
    usual: Settings  # and what the package's own give for data=custom.

    def __call__(self, key: str) -> bool:
        def is_related(other: str) -> bool:
            return f"{other}.".startswith(f"{key}.") or (f"{key}.".startswith(f"{other}.") and "." in other)

        if key in ("augment.window", "model.resize") and self.command.typed.get("model.window") == "null":
            return False  # Whole images need the recipe's own crops, which stretch them.
        return not any(is_related(other) or other in DEPENDS_ON.get(key, ()) for other in self._touched)

    @cached_property
    def _touched(self) -> list[str]:
        changed = (key for key in self.defaults | self.usual if self.defaults.get(key) != self.usual.get(key))
        return [*self.command.typed, *changed]

    @property
    def geometry(self) -> bool:
        """Whether the sizes of the input, the maps and the priors are open at all."""
        is_ours = self.defaults["backbone._target_"].startswith("detector.")
        if self.defaults["choices.model"] not in PUBLISHED_MODELS or not is_ours:
            return False
        return all(map(self, PUBLISHED_KEYS)) or not all(map(self, NECK_KEYS))

    def starting_point(self, with_layers: bool) -> Settings:
        """The values that do not depend on the data, to lay over the defaults."""
        if not self.geometry:
            return {}
        names = ["training", *[PUBLISHED_MODELS[self.defaults["choices.model"]]] * with_layers]
        files: Any = OmegaConf.merge(*(OmegaConf.load(CONFIG_FOLDER / f"model/fitted/{name}.yaml") for name in names))
        values = flatten(OmegaConf.to_container(files))  # type: ignore[arg-type]
        if "model.head._target_" in values:  # Another class of head, which starts with none of the old one's keys.
            values |= {key: self.defaults[key] for key in ("model.head.output_std", "model.head.object_prior")}
            return unflatten({key: value for key, value in values.items() if self(key) or ".head." in key})
        return unflatten({key: value for key, value in values.items() if self(key)})
