"""The stop decisions of `imfas watch`, and `should_stop`, with which a training process reads them.

Training processes import this module, so it must not import NumPy, pandas or torch.
"""

import hashlib
import json
import os
import time
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from imfas_core.files import PathLike, data_home, write_atomically
from imfas_core.utils.errors import InputError

FORMAT_NAME = "imfas-decisions"
FORMAT_VERSION = 1
FILE_NAME_DIGEST_LENGTH = 16
IMPORT_TIME = time.time()


@dataclass(kw_only=True)
class Decision:
    """The decision to stop one training process.

    Attributes:
        dataset: The label of its search.
        run: Its name in the source.
        path: The absolute path of its log directory or file, or "" for a row of a table or a tracker.
        objective: The direction, target and metric by which it was judged.
        advice: "stop" or "stop (diverged)".
        p_best: Its probability of ending best at that time.
        fidelity: The fidelity that it had reached.
        scores: Some (fidelity, score) pairs of its curve, which tell it from a later run of the same name.
        decided_at: The Unix time of the decision.
        is_active: Whether the logs still held this run at the latest poll.
        command_attempt_count: How often the user's command was started for it.
        command_succeeded: Whether that command has exited with status 0.
    """

    dataset: str
    run: str
    path: str
    objective: str
    advice: str
    p_best: float
    fidelity: float
    scores: list[tuple[float, float]]
    decided_at: float
    is_active: bool = True
    command_attempt_count: int = 0
    command_succeeded: bool = False


@dataclass
class DecisionLog:
    """The content of a decisions file.

    Attributes:
        polled_at: The Unix time just before the logs were last read.
        decisions: All decisions so far, oldest first.
    """

    polled_at: float = 0.0
    decisions: list[Decision] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file at `path`. If there is none, the log is empty.

        Raises:
            InputError: If the file holds anything else, so that the caller does not overwrite it.
        """
        try:
            document = json.loads(path.read_bytes())
            if (document["format"], document["version"]) != (FORMAT_NAME, FORMAT_VERSION):
                raise ValueError(f"its format is {document['format']!r}, version {document['version']!r}")
            return cls(document["polled_at"], [Decision(**fields) for fields in document["decisions"]])
        except FileNotFoundError:
            return cls()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a decisions file of this version of imfas: {error}") from None

    def save(self, path: Path) -> None:
        """Replace the file at `path` atomically, so that a reader never sees a part of it."""
        document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, **asdict(self)}
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(document, indent=1), "utf-8")


def get_decisions_directory() -> Path:
    """Return the directory of the decisions files that have no path of the user's choice."""
    return data_home() / "decisions"


def get_default_decisions_path(sources: Iterable[str]) -> Path:
    """Return the decisions file for these paths or URLs, whatever their order and the working directory."""
    names = sorted(
        source if "://" in source else str(Path(source).expanduser().resolve()) for source in sources
    )
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()
    return get_decisions_directory() / f"{digest[:FILE_NAME_DIGEST_LENGTH]}.json"


def should_stop(run: PathLike, decisions: PathLike | None = None, *, started_at: float = IMPORT_TIME) -> bool:
    """Return whether `imfas watch` has decided to stop a run. Call it after each validation.

    A decision counts only if the watcher has read the logs since `started_at`, or since the run's log was
    last written. A decision that was left by an earlier search thus never stops a new run at the same path.

    Args:
        run: The directory or file to which the run logs. With `decisions`, it may be the run's name instead.
        decisions: The file given to `imfas watch --decisions`. By default, the default files are searched.
        started_at: The Unix time at which this run started. The default is when `should_stop` was imported.

    Returns:
        False if there is no decision, or no watcher. An unreadable file issues a warning and stops nothing.
    """
    run_path = Path(run).expanduser().resolve()
    log_paths = {str(run_path), str(run_path.parent)} if run_path.is_file() else {str(run_path)}
    files = (
        get_decisions_directory().glob("[!.]*.json") if decisions is None else [Path(decisions).expanduser()]
    )
    for file in files:
        try:
            log = DecisionLog.load(file)
        except (InputError, OSError) as error:
            warnings.warn(f"Ignoring unreadable stop decisions: {error}", stacklevel=2)
            continue
        for decision in log.decisions:
            is_named = decisions is not None and os.fspath(run) in (
                decision.run,
                f"{decision.dataset}/{decision.run}",
            )
            is_match = decision.is_active and (is_named or decision.path in log_paths)
            if is_match and (
                log.polled_at >= started_at or _is_unchanged_since(decision.path, log.polled_at)
            ):
                return True
    return False


def _is_unchanged_since(log_path: str, unix_time: float) -> bool:
    """Return whether the file or directory exists, and neither it nor its entries were modified later."""
    if not log_path:
        return False
    path = Path(log_path)
    try:
        entries = [path, *path.iterdir()] if path.is_dir() else [path]
        return all(entry.stat().st_mtime <= unix_time for entry in entries)
    except OSError:  # a file has been deleted, which is a change too
        return False
