"""Value labels, truncated binary files, and libsvm files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from regbench.datasets.loading import load_file
from regbench.datasets.readers import libsvm
from regbench.errors import InputError
from regbench.inputs.selection import Selection

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])
FRAME.insert(0, "g", ["north", "south"] * 20)
WRITERS = {
    "stata-114": lambda path: FRAME.to_stata(path, write_index=False),
    "stata-118": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "spss": lambda path: pyreadstat.write_sav(FRAME, path),
    "spss-compressed": lambda path: pyreadstat.write_sav(FRAME, path, row_compress=True),
    "spss-zlib": lambda path: pyreadstat.write_sav(FRAME, path, compress=True),
    "sas": lambda path: pyreadstat.write_sas7bdat(FRAME, path),
    "xport-5": lambda path: pyreadstat.write_xport(FRAME, path, file_format_version=5),
    "xport-8": lambda path: pyreadstat.write_xport(FRAME, path),
    "parquet": FRAME.to_parquet,
    "feather": FRAME.to_feather,
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_never_loses_a_row(tmp_path, name):
    WRITERS[name](path := tmp_path / "t.xlsx")
    content = path.read_bytes()
    assert len(load_file(path, Selection()).y) == 40
    record_ends = range(80, len(content), 80) if name.startswith("xport") else ()
    for size in {*range(len(content) - 1, 30, -len(content) // 23), *record_ends}:
        path.write_bytes(content[:size])
        try:
            row_count = len(load_file(path, Selection()).y)
        except InputError:
            continue
        assert row_count == 40, size


def test_transport_file_with_two_data_sets_is_rejected(tmp_path):
    WRITERS["xport-5"](path := tmp_path / "t.xpt")
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(InputError, match="several data sets"):
        load_file(path, Selection())


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.integers(-9, 99),
        st.sampled_from(["low", "low ", "high", "NA", "3", "", " "]),
        min_size=2,
        max_size=4,
    )
)
def test_value_labels_never_merge_or_lose_codes(tmp_path_factory, labels):
    frame = FRAME.assign(g=np.resize(list(labels), 40))
    path = tmp_path_factory.getbasetemp() / "labels.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels={"g": labels})
    problem = load_file(path, Selection(target="y", features=("g",)))
    assert (len(problem.y), len(np.unique(problem.X, axis=0))) == (40, len(labels))
    codes = problem.source.get_level_codes("g")
    assert list(codes.values()) == (sorted(labels) if all(map(str.strip, labels.values())) else [])
    for index, level in enumerate(list(codes)[1:]):
        assert problem.terms[index] == f"g[{level}]"
        assert problem.X[:, index].tolist() == (frame.g == codes[level]).tolist()


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), zero_based=st.booleans(), comment=st.sampled_from([None, "a"]))
def test_libsvm_file_has_the_values_that_were_saved(tmp_path_factory, seed, zero_based, comment):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(20, 3)) * (rng.random((20, 3)) < 0.6), rng.normal(size=20)
    X[: seed % 2] = 0  # a first row with no feature
    path = tmp_path_factory.getbasetemp() / "t.libsvm"
    dump_svmlight_file(X, y, str(path), zero_based=zero_based, comment=comment)
    problem = load_file(path, Selection())
    assert problem.terms == tuple(f"x{index + (not zero_based)}" for index in range(3))
    np.testing.assert_allclose(np.c_[problem.design.to_dense(), problem.y], np.c_[X, y], rtol=1e-14)


def test_wide_libsvm_file_is_refused_from_its_first_rows(load_content, monkeypatch):
    monkeypatch.setattr(libsvm, "_SAMPLE_BYTES", 5)
    with pytest.raises(InputError, match="limit of 2,000,000 features"):
        load_content("1 1:0.5 2000000000:1\n2 1:3\nnot parsed\n")
    assert load_content("1 1:0.5\n2 1:3\n4 2:1\n").X.toarray().tolist() == [
        [0.5, 0],
        [3, 0],
        [0, 1],
    ]


@pytest.mark.parametrize("content", ["1,2 1:0.5\n2 1:3\n", "1 2:2 1:1\n", "1 1:0.5\n2 1:"])
def test_invalid_libsvm_file_is_rejected(load_content, content):
    with pytest.raises(InputError, match="invalid libsvm file"):
        load_content(content)
