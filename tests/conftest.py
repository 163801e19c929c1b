import logging
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from detector.datasets.shapes import Shapes
from tests.helpers import cli, golden


def pytest_configure():
    """The tests' tolerances are a CPU's, and `device=auto` would take a GPU."""
    if "DETECTOR_TEST_GPU" not in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Default outputs and weights land in the test's own folder."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture(autouse=True)
def _no_process_outlives_its_test():
    yield
    for process in multiprocessing.active_children():
        process.kill()


@pytest.fixture(autouse=True)
def _usual_log_level():
    """A sweep has Hydra lower it for good. pytest would then capture names that its workers cannot pass on."""
    logging.getLogger().setLevel(logging.WARNING)


@pytest.fixture(scope="session")
def real_data():
    if "DETECTOR_TEST_DATA" not in os.environ:
        pytest.skip("DETECTOR_TEST_DATA does not name a folder of real data")
    return Path(os.environ["DETECTOR_TEST_DATA"])


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    source = Shapes(str(tmp_path_factory.mktemp("shapes")), train_images=24, test_images=11, size=96)
    source.fetch(["train"])
    return source.root


@pytest.fixture(scope="session")
def quick(shapes_folder):
    """The arguments of a run that takes a second."""
    data = [f"data.root={shapes_folder.parent}", "data.train_images=24", "data.test_images=11", "data.size=96"]
    return ["experiment=demo", *data, "model.size=64", "trainer.batch_size=4", "trainer.device=cpu"]


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory, worker_id):
    """One folder for all of pytest's processes."""
    own = tmp_path_factory.getbasetemp()
    root = (own if worker_id == "master" else own.parent) / "demo-data"
    with FileLock(f"{root}.lock"):
        cli("fetch", "experiment=demo", f"data.root={root}")
    return root


@pytest.fixture(scope="session")
def demo_runs(demo_data):
    """The README's demo, run in full the first time that any process asks for a model."""

    def run_of(model):
        folder = demo_data.with_name(model)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                cli("train", "experiment=demo", f"model={model}", f"data.root={demo_data}", f"output_dir={folder}")
        return folder

    return run_of


@pytest.fixture(params=["ssd300", "yolov2"])
def demo_run(request, demo_runs):
    return demo_runs(request.param)


@pytest.fixture(scope="session")
def generated_darknet_file(tmp_path_factory):
    """The whole VOC YOLOv2, with the random numbers that Darknet's reference output was computed from."""
    rng, path = np.random.RandomState(5), tmp_path_factory.mktemp("darknet") / "yolov2-voc.weights"
    convolutions = golden("yolov2.json")["network"]["convolutions_in_out_kernel"]
    with path.open("wb") as file:
        file.write(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
        for number, (inputs, outputs, kernel) in enumerate(convolutions, start=1):
            ranges = [(-0.1, 0.1), (0.8, 1.2), (-0.1, 0.1), (0.8, 1.2)][: 4 if number < len(convolutions) else 1]
            arrays = [rng.uniform(low, high, outputs) for low, high in ranges]
            arrays.append(rng.standard_normal(outputs * inputs * kernel**2) * np.sqrt(2 / (inputs * kernel**2)))
            file.write(np.concatenate(arrays).astype("<f4").tobytes())
    return path
