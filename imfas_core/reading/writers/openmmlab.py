"""The logs of OpenMMLab's two generations of trainer. Both count epochs and iterations from 1.

Rules of MMEngine:
- Each start writes WORK_DIR/TIMESTAMP/vis_data/scalars.json, and the same lines to TIMESTAMP.json.
- A training row has `iter`. A validation row has only `step`, which is the epoch if training is by epoch,
  and otherwise the iteration.

Rules of MMCV:
- Each start writes WORK_DIR/TIMESTAMP.log.json. Its first line describes the run and has no `mode`.
- In a row whose `mode` is "val", `iter` is the number of validation batches.
- An `IterBasedRunner` logs `epoch` too, but plans and validates by iteration.
"""

import re
from pathlib import Path

import numpy as np

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.files.text import read_json_records, read_text
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.columns import LogColumns, convert_records
from imfas_core.reading.tables.single_run import build_run_log
from imfas_core.utils.curves import fill_forward

SCALARS_FILE = "scalars.json"
TIMESTAMP_FILE = re.compile(r"\d{8}_\d{6}\.json")
MMCV_SUFFIX = ".log.json"
# The limit in the text of a configuration, which is Python and is never executed.
TRAINING_LIMIT = re.compile(
    r"^(?:(?:train_cfg|runner) = dict\([^)]*?max|total)_(?P<unit>epochs|iters) ?= ?(?P<limit>\d+)",
    re.MULTILINE,
)
UNIT_BY_LIMIT_NAME = {"epochs": "epoch", "iters": "step"}


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the log in MMEngine's vis_data, or the logs in MMCV's work directory."""
    is_vis_data = directory.path.name == "vis_data"
    mmengine_names = [
        name
        for name in directory.log_names
        if name == SCALARS_FILE or (is_vis_data and TIMESTAMP_FILE.fullmatch(name))
    ]
    if mmengine_names:
        return _read_mmengine_log(directory, mmengine_names, options)
    mmcv_names = [name for name in directory.log_names if name.endswith(MMCV_SUFFIX)]
    return [log for name in mmcv_names for log in _read_mmcv_log(directory.path / name, options)]


def _read_mmengine_log(directory: Directory, file_names: list[str], options: ReadOptions) -> list[RunLog]:
    path = directory.path / (SCALARS_FILE if SCALARS_FILE in file_names else file_names[0])
    columns = convert_records(read_json_records(path))
    if "step" not in columns:
        return []
    steps, missing = columns["step"], np.full(len(columns["step"]), np.nan)
    iterations, epochs = columns.pop("iter", missing), columns.pop("epoch", missing)
    is_validation = np.isnan(iterations) & np.isnan(epochs)
    latest_iterations = np.nan_to_num(fill_forward(np.where(is_validation, np.nan, steps)))
    is_iteration = (steps >= latest_iterations) & (steps > fill_forward(epochs))
    if np.isnan(epochs).all() or (is_validation.any() and is_iteration[is_validation].all()):
        columns["step"] = np.maximum(steps, latest_iterations)
    else:
        columns |= {"epoch": np.where(is_validation, steps, epochs), "step": latest_iterations}

    configuration = read_text(directory.path / "config.py") if "config.py" in directory.file_names else ""
    run_path = directory.path.parent if directory.path.name == "vis_data" else directory.path
    log = _build_log(path, run_path, columns, configuration, options)
    log.related_paths = [
        directory.path / name for name in directory.file_names if TIMESTAMP_FILE.fullmatch(name)
    ]
    return [log]


def _read_mmcv_log(path: Path, options: ReadOptions) -> list[RunLog]:
    records = read_json_records(path)
    configuration = "".join(str(record.get("config", "")) for record in records if "mode" not in record)
    columns = convert_records([record for record in records if "mode" in record])
    if "iter" in columns:
        columns["iter"] = np.nan_to_num(
            fill_forward(np.where(columns["mode"] == "val", np.nan, columns["iter"]))
        )
    elif any("step" in record or "epoch" in record for record in records):
        return []  # another program's log with this suffix
    return [
        _build_log(path, path.with_name(path.name.removesuffix(MMCV_SUFFIX)), columns, configuration, options)
    ]


def _build_log(
    path: Path, run_path: Path, columns: LogColumns, configuration: str, options: ReadOptions
) -> RunLog:
    limits = TRAINING_LIMIT.finditer(configuration)
    plans = {UNIT_BY_LIMIT_NAME[limit["unit"]]: float(limit["limit"]) for limit in limits}
    is_by_iteration = plans.keys() == {"step"} or "IterBasedRunner" in configuration
    if is_by_iteration:
        columns.pop("epoch", None)
    # Testing a model creates a timestamped directory too, which is no training run.
    log = build_run_log(path, run_path, columns, options, is_from_trainer=True, has_run_siblings=False)
    log.set_run_fields(plans=plans, counter_offset=0)
    return log
