"""A run depends on the values of its settings, never on which of them were typed or how their files were saved."""

import json
import pickle
from pathlib import Path

import pytest
import yaml

import detector
from detector.settings.command import Command
from detector.settings.parts import build
from detector.settings.value import Settings, plain
from detector.training.plan import Plan
from tests.fitting.scenes import TINY, write_scenes
from tests.helpers import cli, mistake, settings_of, write

EXPERIMENT = "trainer:\n  steps: 7\n"
HEADER = "# @package _global_\n"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("wide"), size=(1280, 320), shape=(20, 36), images=(3, 1))


def shown(*arguments):
    return Settings(yaml.safe_load(cli("train", *arguments, "--cfg", "job")))


def as_typed(value):
    """Hydra's syntax is JSON's, but for the keys of a dictionary."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_typed(entry)}" for key, entry in value.items()) + "}"
    return f"[{','.join(map(as_typed, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.mark.parametrize("options", [["model=ssd300"], ["model=yolov2"], ["fit=false"]], ids=str)
def test_typing_the_value_that_a_key_has_changes_nothing(wide, options):
    """Each key that fitting fills in is typed alone, and the many others in groups."""

    def settings_with(*more):
        return Plan.of(Command.parse("train", [*TINY, wide, *options, *more])).fitted_to(index)

    unfitted = settings_of(*TINY, wide, *options)
    (index,) = build(unfitted.data).load("train")
    expected = settings_with()
    typed = {key: f"{key.removeprefix('choices.')}={as_typed(plain(value))}" for key, value in expected.flat().items()}
    typed |= {f"choices.{group}": f"{group}={option or 'null'}" for group, option in expected.choices.items()}
    alone = [[typed.pop(key)] for key, value in expected.flat().items() if value != unfitted[key]]
    others = [*typed.values()]
    assert len(others) > 70 and (len(alone) > 8 or options == ["fit=false"])
    for overrides in [*alone, *(others[start::5] for start in range(5))]:
        assert settings_with(*overrides) == expected, overrides


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.head.l2_norm_scale=20.0"],
        ["model.head.priors.min_sizes.0=10"],
        ["model.head.extras=[]"],
        ["model=yolov2", "model.head.passthrough_channels=64"],
        ["--config-dir", "mine", "model=wider"],
    ],
)
def test_a_key_of_the_published_network_is_refused_for_the_fitted_one(wide, overrides):
    write(Path("mine/model/wider.yaml"), "defaults: [ssd300, _self_]\nmodel: {head: {l2_norm_scale: 10}}")
    assert "add fit=false" in mistake("train", *TINY, wide, *overrides)
    assert shown(*TINY, wide, *overrides, "fit=false").model.neck.channels is None


def test_a_model_file_that_only_inherits_is_fitted_alike(wide):
    write(Path("mine/model/same.yaml"), HEADER + "defaults: [ssd300]")
    ours, inherited = shown(*TINY, wide), shown(*TINY, wide, "--config-dir", "mine", "model=same")
    assert inherited.without("choices.model") == ours.without("choices.model")


def test_cfg_shows_what_the_run_uses_and_what_it_stored(wide):
    arguments = *TINY, wide, "trainer.steps=1", "trainer.batch_size=2", "evaluation.report=false", "output_dir=run"
    before = shown(*arguments)
    assert before.model.size[0] > 3 * before.model.size[1]
    assert before.to_dict() == detector.train(*arguments).settings
    assert shown("output_dir=run").model == before.model
    assert "is finished" in cli("train", "output_dir=run", "trainer.epochs=null")
    assert yaml.safe_load(cli("eval", "checkpoint=run/last.pt", "-c", "job"))["model"]["size"] == [*before.model.size]
    assert shown("data=custom").model.size == "auto"


@pytest.mark.parametrize("damage", ["a broken label", "a broken image", "every image"])
def test_check_lists_the_errors_of_the_data_under_the_default_backbone(damage, tmp_path):
    data = write_scenes(tmp_path / "set", size=(200, 200), shape=(30, 30), images=(3, 1))
    pattern = {"a broken label": "train/train0.xml", "a broken image": "train/train0.jpg", "every image": "*/*.jpg"}
    for path in (tmp_path / "set").glob(pattern[damage]):
        path.write_text("<")
    assert "train0" in mistake("check", "data=custom", data, "output_dir=checked")
    assert "train0" in str(json.loads(Path("checked/check.json").read_text())["problems"])


@pytest.mark.parametrize(
    "text",
    [
        HEADER + EXPERIMENT,
        "---\n" + HEADER + EXPERIMENT,
        "# Seven steps.\n" * 50 + HEADER + EXPERIMENT,
        EXPERIMENT,
        "\ufeff" + (HEADER + EXPERIMENT).replace("\n", "\r\n"),
        "length: 7\ntrainer:\n  steps: ${length}\n",
    ],
    ids=["clean", "dashes", "comments", "no header", "from Windows", "a variable"],
)
def test_an_experiment_file_counts_however_it_is_saved(text):
    write(Path("mine/experiment/short.yaml"), text)
    assert shown("--config-dir", "mine", "experiment=short").without("choices") == shown("trainer.steps=7").without(
        "choices"
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (EXPERIMENT.replace("  ", "\t"), "short.yaml is not valid YAML. Indent with spaces"),
        (EXPERIMENT + EXPERIMENT, "duplicate key trainer"),
        (EXPERIMENT.encode("utf-16"), "short.yaml is not UTF-8"),
        ("- steps", "short.yaml must hold lines of `key: value`"),
        ("steps", "Nothing reads the setting steps"),
        ("epochs: 5", "Nothing reads the setting epochs"),
        ("model: {sise: 5}", "Nothing reads the setting model.sise. Did you mean size?"),
        ("model: {neck: {width: 5}}", "Nothing reads the setting model.neck.width"),
        ("trainer: {epoch: 5}", "trainer.epoch is no setting of TrainerSettings. Did you mean epochs?"),
        ("model: {size: auto}", "With fit=true"),
    ],
)
def test_a_fault_in_a_file_is_named(content, expected):
    write(Path("mine/experiment/short.yaml"), content)
    assert expected in mistake("train", "--config-dir", "mine", "experiment=short")


def test_what_would_be_ignored_is_refused():
    write(Path("mine/experiment/demo.yaml"), EXPERIMENT)
    assert "name of a packaged config" in mistake("train", "--config-dir", "mine", "experiment=demo")
    assert "Nothing reads the setting epochs" in mistake("train", "+epochs=5")
    assert "Nothing reads the setting cfgs" in mistake("convert", "+cfgs=5")
    assert "read only by a sweep" in mistake("train", "hydra.run.dir=here")


def test_a_part_of_another_class_keeps_only_the_keys_that_it_takes():
    head = settings_of("recipe=fast", "model.head._target_=detector.PyramidHead").model.head
    assert head == {"_target_": "detector.PyramidHead", "output_std": 0.001, "object_prior": 0.01}


def test_settings_cannot_be_changed():
    settings = Settings({"model": {"size": [1, 2]}})
    with pytest.raises(TypeError):
        settings.model["size"] = 3
    with pytest.raises(AttributeError):
        settings.model.size = 3
    assert settings.with_values({"model.size": 3}).model.size == 3
    assert pickle.loads(pickle.dumps(settings)).model.size == settings["model.size"] == (1, 2)
