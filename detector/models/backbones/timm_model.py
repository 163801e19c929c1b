"""Convolutional backbones from timm."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from torch import Tensor, nn

from detector.errors import DetectorError, suggest
from detector.models.backbones.base import Backbone, stage_indices
from detector.models.weights.files import hub_weights, read_state_dict


class TimmBackbone(Backbone):
    """A timm classifier, cut after the last feature map that is wanted.

    name: a name in timm's own table, with or without the tag of its weights, such as `resnet18.a1_in1k`.
    repository, prefix: the repository on huggingface.co that has other weights for it, and what their names start with.
    """

    def __init__(self, name: str, strides: Sequence[int], repository: str | None = None, prefix: str = "") -> None:
        import timm  # Slow, and no other backbone needs it.

        super().__init__()
        # This also refuses "hf-hub:" and "local-dir:" names, which a checkpoint must not be able to choose.
        if ":" in name or not timm.is_model(name):
            raise DetectorError(f"timm has no model '{name}'. {suggest(name, ['resnet18', *timm.list_models()])}")
        try:
            self.net = cast(Any, timm.create_model(name))
            levels = {level["reduction"]: level["module"] for level in self.net.feature_info}
            self.taps = stage_indices(name, [level["reduction"] for level in self.net.feature_info], strides)
            self.net.prune_intermediate_layers(self.taps, prune_norm=True, prune_head=True)
        except (RuntimeError, AttributeError, TypeError) as error:
            raise DetectorError(f"timm's {name} cannot be a backbone: {error}") from error
        self.stage_ends = [module for stride, module in levels.items() if stride <= max(strides)]
        self.mean, self.std = (tuple(255 * x for x in self.net.pretrained_cfg[key]) for key in ("mean", "std"))
        self.name, self.repository, self.prefix = name, repository, prefix

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.net.forward_intermediates(images, indices=self.taps, stop_early=True, intermediates_only=True)

    def load_pretrained(self, path: Path | None) -> None:
        name, repository = self.name, self.repository or self.net.pretrained_cfg.get("hf_hub_id")
        if not (path or repository):
            raise DetectorError(f"timm publishes no weights for {name}. Set backbone.weights to a file, or null.")
        path = path or hub_weights(repository)
        state = {key.removeprefix(self.prefix): tensor for key, tensor in read_state_dict(path).items()}
        try:
            missing = self.net.load_state_dict(state, strict=False).missing_keys
        except RuntimeError as error:
            raise DetectorError(f"{path} does not hold {name}'s weights: its layers have other shapes.") from error
        if missing:
            raise DetectorError(f"{path} does not hold {name}'s weights: it lacks {missing[0]}.")

    def split_stages(self) -> Sequence[nn.Module]:
        stages = [nn.ModuleList()]
        for name, module in self._whole_modules(self.net):
            stages[-1].append(module)
            if name in self.stage_ends:
                stages.append(nn.ModuleList())
        return stages[:-1]

    def _whole_modules(self, parent: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
        """Yields, in order and by name, the largest modules that lie wholly within one stage."""
        for name, child in parent.named_children():
            if any(end.startswith(f"{prefix}{name}.") for end in self.stage_ends):
                yield from self._whole_modules(child, f"{prefix}{name}.")
            else:
                yield prefix + name, child
