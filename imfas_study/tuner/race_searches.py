"""`Race(space=...)` on the suites of whole searches, with simulated parallel workers.

`python -m imfas_study.tuner.race_searches --workers 4 --studies 16` prints the speed-up over Optuna.
"""

import argparse
import heapq
import time
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path

import pandas as pd

from imfas_core.methods import make_ranker
from imfas_core.tuning.race import Job, Race
from imfas_study.tuner.speedup import BUDGETS, compute_speedups, compute_task_regret, load_baseline_regrets
from imfas_study.tuner.suites import SUITES, Task, get_task


def run_space_race(task: Task, budget: float, seed: int, worker_count: int = 1) -> pd.DataFrame:
    """Race over the space of `task`. Each step of a job takes one unit of simulated time on one worker.

    Args:
        task: The problem.
        budget: In full trainings.
        seed: The seed of the race and of the task's trainings.
        worker_count: The number of concurrent jobs.

    Returns:
        A row per job, in the order in which they ended: `run` (numbered from 0), `start`, `fidelity`,
        `score`, the simulated `end_time`, and the CPU seconds `training_seconds` and `tuner_seconds`.
    """
    timer = _LapTimer()
    race = Race(
        make_ranker("imfas_zero"),
        budget,
        space=task.space,
        planned=task.step_count,
        direction=task.direction,
        seed=seed,
    )
    start_run = task.create_run_starter(seed)
    runs: dict[str, tuple[int, Iterator[float]]] = {}
    running: list[tuple[float, int, Job]] = []  # a heap by end time
    rows: list[dict[str, float]] = []
    current_time = 0.0
    while True:
        while len(running) < worker_count and (job := race.ask()):
            heapq.heappush(running, (current_time + job.fidelity - job.start, job.number, job))
        if not running:
            return pd.DataFrame(rows)
        tuner_seconds = timer.read_lap()
        current_time, _, job = heapq.heappop(running)
        if job.algorithm not in runs:
            runs[job.algorithm] = len(runs), iter(start_run(job.params))
        run_index, scores = runs[job.algorithm]
        *_, score = islice(scores, int(job.fidelity - job.start))
        rows.append(
            {
                "run": run_index,
                "start": job.start,
                "fidelity": job.fidelity,
                "score": float(score),
                "end_time": current_time,
                "training_seconds": timer.read_lap(),
                "tuner_seconds": tuner_seconds,
            }
        )
        race.tell(job, score)


def measure_regrets(study: int, worker_count: int = 1, budgets: Sequence[float] = BUDGETS) -> pd.DataFrame:
    """Return a row per suite and budget for the study with the index `study`, each from a race of its own.

    The columns are `suite`, `study`, `budget`, the `regret` of the best finished run, `tuner_seconds`, and
    `utilization`, the fraction of the workers' time that was spent on jobs.
    """
    rows = []
    for suite, budget in product(SUITES, budgets):
        task = get_task(suite, study)
        jobs = run_space_race(task, budget, study, worker_count)
        final_scores = jobs["score"][jobs["fidelity"] == task.step_count].to_numpy()
        step_count = (jobs["fidelity"] - jobs["start"]).sum()
        rows.append(
            {
                "suite": suite,
                "study": study,
                "budget": budget,
                "regret": compute_task_regret(task, final_scores).min(initial=1),
                "tuner_seconds": jobs["tuner_seconds"].sum(),
                "utilization": step_count / (worker_count * jobs["end_time"].max()),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    """Print the speed-ups for the command line's numbers of workers and studies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1, help="the number of simulated workers")
    parser.add_argument("--studies", type=int, default=40, help="the number of studies per suite")
    parser.add_argument("--csv", type=Path, help="a file for the regret of each study, updated as they end")
    arguments = parser.parse_args()
    regrets = pd.DataFrame()
    for study in range(arguments.studies):
        regrets = pd.concat([regrets, measure_regrets(study, arguments.workers)])
        if arguments.csv:
            regrets.assign(tuner="race", workers=arguments.workers).to_csv(arguments.csv, index=False)
    print(regrets.groupby("budget")[["tuner_seconds", "utilization"]].mean().round(2))
    print(compute_speedups(regrets, load_baseline_regrets(regrets, arguments.workers)).round(3).to_string())


class _LapTimer:
    def __init__(self) -> None:
        self._lap_start = time.process_time()

    def read_lap(self) -> float:
        """Return the CPU seconds since the previous call."""
        previous_start, self._lap_start = self._lap_start, time.process_time()
        return self._lap_start - previous_start


if __name__ == "__main__":
    main()
