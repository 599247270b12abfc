"""The names by which columns and logged series are recognized."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from imfas_core.utils.errors import InputError, Parameter, format_names, make_unknown_name_error
from imfas_core.utils.metrics import PHASE_WORDS

type Columns = Mapping[str, str | Sequence[str]]

# Columns that identify one run. Beside an `algorithm` column, REPEAT_COLUMNS distinguish its repeats.
REPEAT_COLUMNS = ("run", "run_id", "run_name", "run_uuid")
RUN_COLUMNS = (*REPEAT_COLUMNS, "trial", "trial_id", "trial_number", "number")
# The roles that `columns` accepts, each with the other names that have that role by default.
COLUMN_ALIASES = {
    "dataset": ("dataset_id", "dataset_name", "data_set", "task", "task_id", "study", "study_name"),
    "algorithm": (
        "candidate",
        "config",
        "config_id",
        "configuration",
        "learner",
        "method",
        "model",
        *RUN_COLUMNS,
    ),
    "fidelity": ("epoch", "epochs", "training_iteration", "step", "global_step", "iteration", "budget"),
    "seed": (),
    "seconds": ("time_total_s",),
    "learning_rate": (),
    "metric": ("key",),
    "score": ("value",),
}
# The counters of a single run's log, in order of preference.
EPOCH_COLUMNS = ("epoch", "train/epoch")
STEP_COLUMNS = (
    *("step", "global_step", "steps", "trainer/global_step", "_step", "iteration", "iter", "batch"),
    *("batch_idx", "time/total_timesteps", "total_timesteps", "timesteps", "budget"),
)
PHASE_COLUMNS = ("phase", "split", "mode", "stage", "set", "subset", "type", "tag")
STATE_COLUMNS = ("state", "status")
TRACKER_COLUMNS = ("state", "n_resources", "mean_test_score", "time/total_timesteps")
TOTAL_LABELS = ("total", "totals", "sum")

PHASE_PATTERN = "|".join(PHASE_WORDS.values())
PHASE_SUFFIX = re.compile(rf"(?:.*[_.-])?({PHASE_PATTERN})", re.IGNORECASE)
SEED_NAME = re.compile(r"(.*[_./])?(seed|random_state)|fold|rep|repl|repeat|replicate|repetition")
TIME_NAME = re.compile(
    r"(.*[_./])?(time|timestamp|runtime|seconds|duration|elapsed|eta|date|per_second)|time[_/].*"
)
# For example lr, train/learning_rate, epoch_learning_rate (Keras), lr/pg0 (Ultralytics), x/lr0 (YOLOv5).
LEARNING_RATE_NAME = re.compile(
    r"(\w+/|(train|training|epoch|batch|current|optimizer)_)?(lr|learning_?rate)"
    r"(\d|_step|_epoch|[/_](pg|group)_?\d+)?"
)
# Lightning's LearningRateMonitor logs lr-Adam or lr-Adam-1/pg2, and lr-Adam-momentum, which is no rate.
LIGHTNING_LEARNING_RATE_NAME = re.compile(r"lr-[A-Z]\w*(-\d+)?(/[\w.]+)?")

STATE_BY_NAME = {
    **dict.fromkeys(("complete", "completed", "finished", "early_stopped"), "complete"),
    **dict.fromkeys(("pruned", "killed"), "pruned"),
    **dict.fromkeys(("fail", "failed", "crashed"), "failed"),
    "running": "running",
}
# A row with fewer cells than this may be a title, such as "Dataset,iris".
MIN_HEADER_WIDTH = 3


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Return `name` in lowercase, with one underscore for each sequence of spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold().strip()).strip("_")


def is_index_name(name: str) -> bool:
    """Return whether `name` is the header that pandas gives a saved index."""
    return bool(re.fullmatch(r"|index|unnamed:_\d+", normalize_name(name)))


def is_seed_name(name: str) -> bool:
    """Return whether a column or hyperparameter distinguishes repeats of one candidate."""
    return bool(SEED_NAME.fullmatch(normalize_name(name)))


def is_learning_rate_name(name: str) -> bool:
    """Return whether `name` is a conventional name of a logged learning rate."""
    return bool(
        LEARNING_RATE_NAME.fullmatch(normalize_name(name)) or LIGHTNING_LEARNING_RATE_NAME.fullmatch(name)
    )


def find_phase(run_name: str) -> str:
    """Return the phase that a run's name ends in, such as "val" for "cnn_val" or "val", or ""."""
    return match[1] if (match := PHASE_SUFFIX.fullmatch(run_name)) else ""


def find_name(requested_names: Iterable[str], logged_names: Iterable[str]) -> str | None:
    """Return the logged spelling of the first requested name that was logged, or None."""
    logged_names = list(logged_names)
    spellings = {normalize_name(name): name for name in reversed(logged_names)}
    for name in requested_names:
        if name in logged_names:
            return name
        if normalize_name(name) in spellings:
            return spellings[normalize_name(name)]
    return None


def make_mixed_phases_error(location: object, column: str, phases: Collection[str]) -> InputError:
    """Return the error for a metric that has one name in several phases, such as training and validation."""
    example = Parameter("metric", f"{max(phases)}/{column}")
    return InputError(
        t"{location}: {column!r} is logged for {format_names(phases)}. Select one phase, as in {example}."
    )


class ColumnNames:
    """The user's metric and column names, together with the default names.

    Attributes:
        metric: The name of the score, or "" when metrics are only being listed.
        user_columns: The column names that the user gave, by role.
        score_name: The name under which the score is logged.
        metric_phase: The phase that `metric` starts with, such as "val" in "val/loss", or "".
        header_names: The normalized names that identify a table's header row.
    """

    def __init__(self, metric: str, columns: Columns | None = None) -> None:
        self.metric = metric
        self.user_columns: dict[str, list[str]] = {}
        for role, names in (columns or {}).items():
            if role not in COLUMN_ALIASES:
                raise make_unknown_name_error("role in `columns`", role, COLUMN_ALIASES)
            is_sequence = isinstance(names, list | tuple)
            self.user_columns[role] = [str(name) for name in names] if is_sequence else [str(names)]
        self.score_name = self.user_columns.get("score", [metric])[0]
        phase_match = re.match(rf"({PHASE_PATTERN})\d*(?=[/_ ])", metric, re.IGNORECASE)
        self.metric_phase = phase_match[0].lower() if phase_match else ""
        name_groups = [COLUMN_ALIASES, TRACKER_COLUMNS, [metric], *COLUMN_ALIASES.values()]
        name_groups += self.user_columns.values()
        self.header_names = {normalize_name(name) for group in name_groups for name in group} - {""}

    def select_role(self, role: str) -> ColumnNames:
        """Return the names for a feature table, in which only the column of `role` has a fixed meaning."""
        user_columns = self.user_columns.get(role, [])
        names = ColumnNames(self.metric, {role: user_columns} if user_columns else None)
        names.header_names = {normalize_name(name) for name in (role, *COLUMN_ALIASES[role], *user_columns)}
        return names

    def find_metric(self, logged_names: Collection[str], phase: str = "") -> str | None:
        """Return the logged name of the score, or None. A log of `phase` "val" may call "val/loss" "loss"."""
        name = self.score_name
        if not name:
            return None
        if phase and phase.lower() == self.metric_phase and name not in logged_names:
            name = re.sub(rf"^{phase}.", "", name, flags=re.IGNORECASE)
        # Lightning appends _epoch and _step to a metric that is logged both ways.
        return find_name([name, f"{name}_epoch"], logged_names)

    def find_learning_rate(self, logged_names: Iterable[str]) -> str | None:
        """Return the logged name of the learning rate, or None. Of several, the shortest is the main one."""
        if "learning_rate" in self.user_columns:
            return find_name(self.user_columns["learning_rate"], logged_names)
        return min(filter(is_learning_rate_name, logged_names), key=len, default=None)

    def select_metric_names(self, logged_names: Iterable[str]) -> list[str]:
        """Return the names that can be metrics: all but labels, counters, times and learning rates."""
        reserved_names = {*EPOCH_COLUMNS, *STEP_COLUMNS, "hp_metric"}
        for role in COLUMN_ALIASES.keys() - {"score"}:
            reserved_names.update([role], COLUMN_ALIASES[role], self.user_columns.get(role, ()))
        reserved_names = set(map(normalize_name, reserved_names))
        return [
            name
            for name in logged_names
            if normalize_name(name) not in reserved_names
            and not (is_index_name(name) or is_seed_name(name) or is_learning_rate_name(name))
            and not (name.startswith("lr-") or TIME_NAME.fullmatch(normalize_name(name)))
        ]

    def score_header(self, row: Sequence[str]) -> tuple[int, int]:
        """Return a sort key for how much `row` resembles a header: recognized names first, then width."""
        names = {normalize_name(cell) for cell in row} - {""}
        recognized_count = len(names & self.header_names)
        return recognized_count, min(len(names), MIN_HEADER_WIDTH) if recognized_count else len(row) > 1
