"""A run: the notebooks of a `RunConfig`, their manifest and their report."""

import sys
from functools import partial
from pathlib import Path

import nbformat

from imfas_study.runner.config import OUTPUT_PARAMETER_NAME, NotebookConfig, RunConfig
from imfas_study.runner.directories import OUTPUTS_DIRECTORY, stage_run_directory
from imfas_study.runner.execute import Execution, NotebookError, run_notebooks
from imfas_study.runner.findings import format_findings, format_warnings, summarize_notebook
from imfas_study.runner.manifest import (
    build_manifest,
    deduplicate_benchmarks,
    list_input_paths,
    write_manifest,
)


def run_study(config: RunConfig, *, max_workers: int, timeout: float) -> str:
    """Run the notebooks, write outputs/<name>/, and print their warnings to stderr.

    Args:
        config: The notebooks and their parameters.
        max_workers: The number of notebooks that run at a time.
        timeout: The limit in seconds between two messages of a kernel.

    Returns:
        The findings and the path of the report, as text for the terminal.
    """
    final_directory = OUTPUTS_DIRECTORY / config.name
    with stage_run_directory(config.name, list_input_paths(config)) as directory:
        manifest = build_manifest(config)
        write_manifest(directory, manifest)
        (directory / "notebooks").mkdir()
        executions = [_create_execution(notebook, directory) for notebook in config.notebooks]
        names = [execution.name for execution in executions]
        on_finish = partial(
            _save_execution, directory=directory, final_directory=final_directory, names=names
        )
        try:
            run_notebooks(executions, on_finish, max_workers=max_workers, timeout=timeout)
        except NotebookError as error:
            error.add_note(f"The partly executed notebooks are in {directory / 'notebooks'}.")
            raise

        from imfas_study.runner.report import Report

        records = [record for execution in executions for record in execution.benchmarks]
        manifest["benchmarks"] = deduplicate_benchmarks(records)
        write_manifest(directory, manifest)
        summaries = [
            summarize_notebook(execution.source_path, execution.notebook, execution.benchmarks)
            for execution in executions
        ]
        Report(directory, names).write_index(summaries, manifest)
    print(format_warnings(summaries), end="", file=sys.stderr)
    return f"{format_findings(summaries)}\nReport: {final_directory / 'index.html'}"


def _create_execution(notebook: NotebookConfig, directory: Path) -> Execution:
    parameters = dict(notebook.arguments)
    if OUTPUT_PARAMETER_NAME in notebook.defaults:
        parameters[OUTPUT_PARAMETER_NAME] = directory.as_posix()
    modules = list(dict.fromkeys(method.module for method in notebook.custom_methods))
    return Execution(notebook.path, directory / "notebooks" / notebook.path.name, parameters, modules)


def _save_execution(execution: Execution, directory: Path, final_directory: Path, names: list[str]) -> None:
    """Write the executed notebook and its page, with `final_directory` wherever they name `directory`."""
    # This import takes a second, which here overlaps with the kernels' work.
    from imfas_study.runner.report import Report

    text = nbformat.writes(execution.notebook).replace(directory.as_posix(), final_directory.as_posix())
    execution.output_path.write_text(text, "utf-8")
    execution.notebook = nbformat.reads(text, as_version=4)
    Report(directory, names).write_notebook_page(execution.source_path, execution.notebook)
