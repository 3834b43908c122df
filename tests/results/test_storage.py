import json

import pytest

import regbench
from regbench.checks import baseline
from regbench.results.schema import FORMAT_VERSION
from tests.support.factories import FORMAT_1_PATH, make_result, make_results


def test_the_first_format_opens_and_renders():
    saved = regbench.load(FORMAT_1_PATH)
    assert saved.format == 1
    assert {r.verdict for _, r in saved} >= {"agree", "disagree", "skipped"}
    assert saved.searches and saved.problems[0].reference.cv and saved.problems[0].profile
    assert all(saved.problems[0].name in saved.render(kind) for kind in ("txt", "html", "csv"))
    assert baseline.compare_runs(saved, saved).exit_status == 0


def test_the_second_format_opens_and_renders():
    saved = regbench.load(FORMAT_1_PATH.with_name("format-2.json"))
    ((problem, result),) = saved
    assert (saved.format, result.verdict, saved.exit_status) == (2, "close", 0)
    assert all(problem.objective in saved.render(kind) for kind in ("md", "html", "csv"))


def test_nothing_of_the_first_format_is_lost(tmp_path):
    def contains_all(new, old):
        if isinstance(old, dict):
            return all(key in new and contains_all(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return all(contains_all(*pair) for pair in zip(new, old, strict=True))
        return new == old

    regbench.save(regbench.load(FORMAT_1_PATH), path := tmp_path / "again.json")
    assert contains_all(json.loads(path.read_text()), json.loads(FORMAT_1_PATH.read_text()))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-200], "damaged"),
        (lambda text: json.dumps({**json.loads(text), "format": 0}), "`format` is 0"),
        (lambda text: text.replace('"agree"', '"fine"'), "damaged"),
        (lambda text: json.dumps({**json.loads(text), "format": FORMAT_VERSION + 1}), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, edit, message):
    (path := tmp_path / "baseline.json").write_text(edit(FORMAT_1_PATH.read_text()))
    with pytest.raises(regbench.InputError, match=message):
        regbench.load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda run: run["problems"][0]["terms"].append("extra"), "reference.coef"),
        (lambda run: run["problems"][0]["results"][0]["coef"].append(1.0), "`coef` has"),
        (lambda run: run["problems"][0]["results"][0].update(worst_term=99), "out of range"),
        (lambda run: run["searches"][0]["alphas"].pop(), "differ in length"),
        (lambda run: run["problems"].pop(0), "absent"),
        (lambda run: run["problems"].append(run["problems"][0]), "same name"),
        (lambda run: run["problems"][0]["profile"]["correlations"][0].pop(), "correlations"),
        (lambda run: run["problems"][0].update(rows=0), "`rows` is not"),
        (lambda run: run["problems"][0]["profile"].update(sse=-1.0), "`sse` is not"),
        (lambda run: run["problems"][0]["results"][0].update(digits=1e308), "`digits` is not"),
        (lambda run: run["environment"].update(memory=10**400), "`memory` is above"),
        (lambda run: (r := run["problems"][0]["results"]).append(r[0]), "same backend"),
    ],
)
def test_inconsistent_lengths_and_values_are_refused(tmp_path, edit, message):
    content = json.loads(FORMAT_1_PATH.read_text())
    edit(content)
    (path := tmp_path / "results.json").write_text(json.dumps(content))
    with pytest.raises(regbench.InputError, match=message):
        regbench.load(path)


@pytest.mark.parametrize(("input_fingerprint", "is_migrated"), [(None, True), ("abc", False)])
def test_results_of_the_first_release_get_their_method(tmp_path, input_fingerprint, is_migrated):
    coef = make_results().problems[0].reference.coef
    results = (make_result(backend=name, coef=coef) for name in ("numpy", "torch[epochs=3]"))
    path = tmp_path / "results.json"
    regbench.save(make_results(*results, input_fingerprint=input_fingerprint), path)
    own_solver, training_loop = regbench.load(path).problems[0].results
    assert own_solver.own_solver == is_migrated
    assert ("regbench 0.1" in training_loop.method) == is_migrated
