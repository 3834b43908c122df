import shlex
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from regbench import InputError
from regbench.cli.app import app
from regbench.cli.options import build_request
from regbench.inputs.request import OPTION_TYPES

RUN_COMMAND = typer.main.get_command(app).commands["run"]


def parse_arguments(text):
    return build_request(RUN_COMMAND.make_context("run", shlex.split(text)).params)


def test_every_request_field_has_a_command_line_option():
    names = {parameter.name for parameter in RUN_COMMAND.params}
    assert OPTION_TYPES.keys() - names == {"intercept"}  # it is --no-intercept


@pytest.mark.parametrize(
    "text",
    [
        "line --model ols --rounds 0",
        "a.csv --target 'net sales' --header-row none --drop-rows 3,4 --na=-9,9 --no-intercept",
        "a.csv --header-row 2 --categorical a,b --cluster g --points --stderr-tol 0.5",
        "--model logistic --alpha 0,1 --offset t --backend 'torch[epochs=3,momentum=0]'",
    ],
)
def test_the_printed_command_repeats_the_request(text):
    request = parse_arguments(text)
    assert request != parse_arguments("")
    assert parse_arguments(request.format_command().removeprefix("regbench run")) == request


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--seed 1 --seed=2", "--seed is given 2 times"),
        ("--header-row first", "a row number or `none`"),
        ("--alpha 1,x --model ridge", "numbers, as in 1,2"),
        ("--model ridge --cov-type HC1", "without a penalty"),
        ("--cov-type HC9", "nonrobust, HC0"),
        ("--stderr-tol 0", "must be positive"),
        ("--model ridge --alpha 0", "must be positive"),
    ],
)
def test_invalid_options_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_arguments(text)


def test_version_is_printed():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"regbench {version('regbench')}\n")
