import pickle

import pytest

from imfas_core.utils.errors import InputError, Parameter, validate_minimum


def format_flag(parameter):
    return f"--{parameter.name}" if parameter.value is None else f"--{parameter.name} {parameter.value}"


def test_input_error_formats_parameters_for_each_interface_and_leaves_user_text():
    run, epoch = "`planned=3`", 12.0
    cause = InputError(
        t"{run!r} is at {epoch:g}. Set {Parameter('planned')} or {Parameter('target', 'best')}."
    )

    error = InputError(t"log.csv: {cause}")

    assert str(error) == "log.csv: '`planned=3`' is at 12. Set `planned` or `target='best'`."
    assert (
        error.format_message(format_flag)
        == "log.csv: '`planned=3`' is at 12. Set --planned or --target best."
    )


def test_input_error_keeps_parameters_between_processes():
    error = InputError(t"Set {Parameter('columns', {'fidelity': 'round'})}.")

    copy = pickle.loads(pickle.dumps(error))

    assert (str(copy), copy.parameters) == (str(error), [Parameter("columns", {"fidelity": "round"})])


@pytest.mark.parametrize("value", [0, 1.5, True, "2", None, float("nan")])
def test_validate_minimum_names_parameter_rule_and_value(value):
    with pytest.raises(InputError) as caught:
        validate_minimum(1, epochs=3, keep=value)

    assert caught.value.format_message(format_flag) == f"--keep must be an integer >= 1, got {value!r}."
