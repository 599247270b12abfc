"""Helpers that write small logs and read them back as plain values."""

import json
import os
import struct

import numpy as np
from google_crc32c import value as compute_crc32c

from imfas_core import read_curves


def write_files(directory, content_by_name):
    """Write each file and return `directory`. In text without a newline, each space ends a line."""
    for name, content in content_by_name.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            has_lines = "\n" in content or not content
            content = (content if has_lines else content.replace(" ", "\n") + "\n").encode()
        path.write_bytes(content)
    return directory


def set_modification_time(path, unix_time):
    os.utime(path, (unix_time, unix_time))


def read_losses(source, metric="loss", direction="minimize", **options):
    return read_curves(source, metric=metric, direction=direction, **options)


def get_values_by_run(curves, values):
    """Return {run name: the run's row of `values` at the fidelities at which it has a score}."""
    rows = zip(curves.runs["run"], values, curves.run_scores, strict=True)
    return {name: row[~np.isnan(scores)].tolist() for name, row, scores in rows}


def read_scores(source, metric="loss", **options):
    """Return {run name: its scores in order}."""
    curves = read_losses(source, metric, **options)
    return get_values_by_run(curves, curves.run_scores)


def get_run_column(curves, column):
    return curves.runs.set_index("run")[column].to_dict()


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_trainer_state(*scores, runtime=0.1, later_entries=(), **fields):
    """Return a trainer_state.json with an evaluation per epoch of 10 steps, and a plan of 4 epochs."""
    history = [
        {"epoch": epoch, "step": 10 * epoch, "eval_loss": score, "eval_runtime": runtime}
        for epoch, score in enumerate(scores, 1)
    ]
    state = {"epoch": len(scores), "global_step": 10 * len(scores), "max_steps": 40, "num_train_epochs": 4}
    return json.dumps(state | {"log_history": [*history, *later_entries]} | fields, indent=1)


def build_lightning_files(*versions):
    """Return the files of version_0, version_1, ... from pairs of (epoch,step,loss rows, hyperparameters)."""
    files = {}
    for index, (rows, hyperparameters) in enumerate(versions):
        files[f"version_{index}/metrics.csv"] = f"epoch,step,loss {rows}"
        files[f"version_{index}/hparams.yaml"] = f"{{{hyperparameters}}}\n"
    return files


def encode_events(*points):
    """Return an event file of (tag, step < 128, value), encoded from the format's definition."""
    data = b""
    for tag, step, value in points:
        entry = b"\x0a" + bytes([len(tag)]) + tag.encode() + b"\x15" + struct.pack("<f", value)
        event = b"\x10" + bytes([step, 0x2A, len(entry) + 2, 0x0A, len(entry)]) + entry
        for field in (struct.pack("<Q", len(event)), event):
            crc = compute_crc32c(field)
            data += field + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    return data
