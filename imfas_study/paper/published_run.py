"""The stored results of params/published.yaml, which a run shows where it has no rows of its own."""

import pandas as pd

from imfas_core.files import STUDY_DIRECTORY

LABEL = "From the published run, [described here](../docs/results.md), and not from this one"
# The stored rows of imfas_plus and imfas_zero in the paper's tables come from this commit.
PRETRAINED_LABEL = f"{LABEL}. `imfas_plus` is that of commit ee523f1, with that commit's pretrained weights"


def load_table(name: str) -> pd.DataFrame:
    """Return the table `name` of outputs/published/tables."""
    table = pd.read_csv(STUDY_DIRECTORY / "outputs/published/tables" / f"{name}.csv")
    return table.replace("^'", "", regex=True)  # `write_csv` adds this prefix to keep text from being parsed


def format_with_label(markdown_table: str, label: str = LABEL) -> str:
    """Return a table of the published run under a line that says where it is from."""
    return f"*{label}:*\n\n{markdown_table}"
