"""nbval compares text exactly. For an `Answer`, this hook compares the headline within its tolerance."""

import pytest

from imfas_study.answer import extract_answers


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Run a test. If it is a notebook cell with stored answers, compare their headlines only."""
    stored_answers = extract_answers(item.cell.outputs) if hasattr(item, "cell") else []
    if not stored_answers:
        return (yield)
    item.options["check"] = False
    result = yield
    actual = [answer["headline"] for answer in extract_answers(item.test_outputs)]
    expected = [pytest.approx(answer["headline"], abs=answer["tolerance"]) for answer in stored_answers]
    if actual != expected:
        item.raise_cell_error("The headline has changed", f"Expected {expected}, got {actual}.")
    return result
