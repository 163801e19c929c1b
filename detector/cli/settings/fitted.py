"""Which settings `fit` may choose: those that nobody has typed, and that no config of the user's has changed."""

from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf

from detector.cli.settings.command import Command
from detector.runtime.parts import CONFIG_FOLDER, Settings, flatten, unflatten

PUBLISHED_MODELS = {"ssd300": "ssd", "ssd512": "ssd", "yolov2": "yolov2"}
# Whoever sets one of these has the published network in mind, at the size that its file states,
PUBLISHED_KEYS: tuple[str, ...] = (
    "model.strides",
    "model.head.priors",
    "model.head.extras",
    "model.head.l2_norm_scale",
)
PUBLISHED_KEYS += ("model.head.anchors", "model.head.passthrough_channels", "loader.multi_scale")
NECK_KEYS = ("model.neck", "model.head.shapes")  # unless they also set one of these.


@dataclass(frozen=True)
class OpenKeys:
    command: Command
    defaults: Settings  # What the chosen configs give, flat,
    usual: Settings  # and what the package's own give for data=custom.

    def __call__(self, key: str) -> bool:
        def is_related(other: str) -> bool:
            return f"{other}.".startswith(f"{key}.") or (f"{key}.".startswith(f"{other}.") and "." in other)

        if key == "augment.window" and "augment" in self.command.typed:
            return False
        if key == "model.resize" and not self("augment.resize"):
            return False
        changed = (name for name in self.defaults | self.usual if self.defaults.get(name) != self.usual.get(name))
        return not any(map(is_related, [*self.command.typed, *changed]))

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
        names = ["sampling", *[PUBLISHED_MODELS[self.defaults["choices.model"]]] * with_layers]
        files: Any = OmegaConf.merge(*(OmegaConf.load(CONFIG_FOLDER / f"model/fitted/{name}.yaml") for name in names))
        values = flatten(OmegaConf.to_container(files))  # type: ignore[arg-type]
        if "model.head._target_" in values:  # Another class of head, which starts with none of the old one's keys.
            values |= {key: self.defaults[key] for key in ("model.head.output_std", "model.head.object_prior")}
            return unflatten({key: value for key, value in values.items() if self(key) or ".head." in key})
        return unflatten({key: value for key, value in values.items() if self(key)})
