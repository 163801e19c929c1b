import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from detector.images import read_reduced
from detector.loading.loader import load
from detector.runtime.memory import available_memory
from detector.settings.parts import build
from detector.training.train import training_batches
from tests.fitting.scenes import write_scenes
from tests.helpers import settings_of, write


@pytest.fixture
def batches_of(tmp_path):
    data = write_scenes(tmp_path, size=(640, 400), shape=(60, 60), count=4, images=(4, 1))
    fixed = "fit=false", "augment=windows", "model.size=[160,128]", "model.window=64", "loader.mosaic=0.5"

    def make(share):
        settings = settings_of("data=custom", data, *fixed, f"loader.memory_share={share}")
        batches = training_batches(settings, build(settings.data).load("train")[0], steps=3)
        batches.decode_ahead(3)
        return batches

    return make


def test_workers_get_the_same_samples_from_memory_and_open_no_file(batches_of):
    plain, kept = batches_of(0), batches_of(0.1)
    expected = [plain[step][0].tensors() for step in range(3)]
    for path in kept.index.paths:
        Path(path).unlink()
    torch.testing.assert_close([batch.tensors() for (batch,) in load(kept, range(3), 2)], expected, rtol=0, atol=0)
    assert len(pickle.dumps(kept.images)) < 10_000


def test_a_set_that_does_not_fit_is_not_kept(batches_of):
    batches = batches_of(1e-9)
    Path(batches.index.paths[0]).unlink()
    with pytest.raises(Exception, match="missing"):
        batches.images.read(0)


def test_any_format_is_reduced_to_the_means_of_its_blocks(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (10, 13, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    image, factor = read_reduced(tmp_path / "a.png", 1, at_most=5)
    assert (factor, image.shape) == (4, (3, 4, 3))
    assert image[1, 2] == pytest.approx(pixels[4:8, 8:12].mean(axis=(0, 1)), abs=0.5)


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "5000\n", "job/step/memory.max": "max\n"}),
        ("4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_a_cgroup_limits_the_memory(line, limits, tmp_path):
    for name, text in limits.items():
        write(tmp_path / name, text)
    assert available_memory(write(tmp_path / "cgroup", line), tmp_path) == 5000
    assert available_memory(tmp_path / "none", tmp_path) > 5000
