import ast
import re
from pathlib import Path

import pytest

import regbench
from regbench.errors import InputError, format_option, spell_options_as_keywords
from regbench.inputs.request import OPTION_TYPES


@pytest.mark.parametrize(
    ("name", "value", "flag", "keyword"),
    [
        ("header_row", None, "--header-row", "`header_row`"),
        ("header_row", 3, "--header-row 3", "header_row=3"),
        ("intercept", False, "--no-intercept", "intercept=False"),
        ("drop_rows", (8, 9), "--drop-rows 8,9", "drop_rows=(8, 9)"),
        ("na", ["-200", "not set"], "--na=-200 --na 'not set'", "na=['-200', 'not set']"),
        ("backend", "numpy", "--backend numpy", "backends='numpy'"),
    ],
)
def test_options_are_spelled_for_the_caller(name, value, flag, keyword):
    with spell_options_as_keywords():
        assert format_option(name, value) == keyword
    assert format_option(name, value) == flag


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"x": [1, 2, 4]}, {"cv": 1}, "`cv` must be at least 2"),
        ({"x": [1, 2, 4]}, {"features": ["z"]}, "no column 'z' for `features`"),
        ({"x": [1, 2, 4]}, {"formula": "y ~ x^2"}, "`formula` 'y ~ x^2' cannot be read"),
        ({"x": ["2024-01-01", "2024-01-02", "2024-01-04"]}, {}, "name them in `features`"),
        # The columns are parsed in threads.
        ({"x": ["1.5", "ND", "4.5", "2.5"]}, {}, "na=['ND'] or leave it out with drop_rows=(2,)"),
        ({"--cv": ["EU", "NA", "Asia", "EU"]}, {}, "'--cv' is 'NA' in row 2"),
        ({"--cv": ["EU", "NA", "Asia", "EU"]}, {}, "categorical='--cv' or"),
    ],
)
def test_python_errors_name_keywords_and_keep_column_names(columns, options, expected):
    (values,) = columns.values()
    table = {**columns, "y": [index**2 for index in range(len(values))]}
    with pytest.raises(InputError, match=re.escape(expected)):
        regbench.compare(table, "y", backends=["numpy"], rounds=0, **options)


@pytest.mark.parametrize("package", ["datasets", "inputs", "execution"])
def test_messages_that_python_callers_see_have_no_literal_flag(package):
    flag_pattern = re.compile(rf"--({'|'.join(OPTION_TYPES).replace('_', '-')})\b")
    for path in (Path(regbench.__file__).parent / package).resolve().rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                assert not flag_pattern.search(str(node.value)), f"{path}:{node.lineno}"
