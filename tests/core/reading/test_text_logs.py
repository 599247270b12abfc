"""Printed output, read with `pattern`."""

import numpy as np
import pytest

from imfas_core import InputError
from imfas_core.reading import list_metrics
from tests.support.logs import get_run_column, read_losses, read_scores, write_files

PATTERN = r"Epoch (?P<epoch>\d+).*lr=(?P<lr>\S+) val_loss=(?P<val_loss>\S+)"
OUTPUT = "Loading data ━━━\n50%\r100%\rEpoch 1/3: lr=0.1, val_loss={}\n"
OUTPUT += "Epoch 2/3: lr=0.01, val_loss=\x1b[32m{}\x1b[0m\n"


def test_each_matching_file_is_a_run(tmp_path):
    files = {
        "slurm-11.out": OUTPUT.format(4, 3),
        "slurm-11.err": "A warning\n",
        "slurm-12.out": OUTPUT.format(2, "nan"),
        "slurm-13.out": "Loading data\n",
        "notes.txt": "To do\n",
    }
    expected = {"slurm-11": [4, 3], "slurm-12": [2, np.inf], "slurm-13": []}

    assert read_scores(write_files(tmp_path, files), "val_loss", pattern=PATTERN) == expected
    curves = read_losses(tmp_path / "slurm-11.out", "val_loss", pattern=PATTERN)
    assert curves.run_learning_rates.tolist() == [[0.1, 0.01]]
    assert get_run_column(curves, "paths") == {"slurm-11": str(tmp_path / "slurm-11.out")}
    assert list_metrics(tmp_path, pattern=PATTERN) == ["val_loss"]


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("Epoch 1\nloss: 4\nEpoch 2\nloss: 3\n", r"^Epoch (?P<epoch>\d+)|^loss: (?P<score>\S+)"),
        ("loss: 4, acc: 1\nloss: 3, acc: 2\n", r"loss: (?P<score>\S+)"),
        ("1 val/loss=4\n1 acc=9\n2 val/loss=3\n", r"(?P<step>\d+) (?P<tag>\S+)=(?P<value>\S+)"),
        ("1 train 9\n1 val 4\n2 val 3\n", r"(?P<epoch>\d+) (?P<phase>\w+) (?P<score>\S+)"),
    ],
    ids=["counter on another line", "no counter", "tag and value", "phase"],
)
def test_groups_give_counter_and_score(tmp_path, text, pattern):
    curves = read_losses(write_files(tmp_path, {"a.log": text}), "val/loss", pattern=pattern)
    assert (curves.fidelities.tolist(), curves.scores.ravel().tolist()) == ([1, 2], [4, 3])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(", "must be a regular expression"),
        (r"loss=(\S+)", "must have named groups"),
        (r"accuracy=(?P<score>\S+)", "no line matches"),
        (r"val_(?P<score>\S+)", r"a\.log, row 4, column 'score': 'loss=4' is not a number"),
    ],
)
def test_invalid_pattern_is_rejected(tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        read_losses(write_files(tmp_path, {"a.log": OUTPUT.format(4, 3)}), pattern=pattern)
