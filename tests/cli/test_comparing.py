"""Sweeps and several checkpoints end with one table."""

import json
from pathlib import Path

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.helpers import cli, mistake


def last_table(printed):
    lines = [line.split() for line in printed.splitlines()]
    start = max(number for number, words in enumerate(lines) if words[:1] == ["folder"])
    return [dict(zip(lines[start], words, strict=True)) for words in lines[start + 2 :] if words]


def score_in(folder):
    return f"{json.loads(Path(folder, 'metrics.json').read_text())['voc07_map']:.4f}"


def test_a_sweep_and_its_checkpoints_are_compared_by_what_differs(quick):
    rows = last_table(cli("train", "-m", *quick, "trainer.steps=12", "trainer.lr=0.01,0.001", "output_dir=sweep"))
    assert list(rows[0]) == ["folder", "trainer.lr", "voc07_map", "voc_map", "coco_ap"]
    assert [row["folder"] for row in rows] == ["sweep/0", "sweep/1"]
    expected = [("0.01", score_in("sweep/0")), ("0.001", score_in("sweep/1"))]
    assert [(row["trainer.lr"], row["voc07_map"]) for row in rows] == expected

    for number, checkpoints in enumerate(["sweep/*/last.pt", "sweep/0/last.pt,sweep/1/last.pt"]):
        rows = last_table(printed := cli("eval", f"checkpoint={checkpoints}", f"output_dir=scored{number}"))
        assert "On the same 11 images" in printed and "noise" in printed
        assert [(row["trainer.lr"], row["voc07_map"]) for row in rows] == expected
        assert [row["checkpoint"] for row in rows] == ["sweep/0/last.pt", "sweep/1/last.pt"]

    assert "1 of 2 jobs failed" in mistake("eval", "checkpoint=gone.pt,sweep/1/last.pt", "output_dir=partly")
    assert score_in("partly/1") == score_in("sweep/1")

    content = EventAccumulator("sweep/1/tensorboard").Reload().PluginTagToContent("hparams")
    started = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    assert started.hparams["trainer.lr"].number_value == 0.001
