"""NIST's Statistical Reference Datasets for linear least squares, which have certified answers."""

from fractions import Fraction
from functools import partial

import numpy as np

from regbench.datasets.suites.builtin import BuiltinData, make_suite
from regbench.datasets.suites.download import PublicFile

_DIRECTORY = "gretl-project/gretl/7745c2c08f902fedc3ee893972630521eeb3258d/tests"
_FIRST_DATA_LINE = 61
_SETS = {  # the polynomial's degree, and the file's SHA-256
    "Norris": (1, "5ab6906c68a9c4b2eb1661c0cd7d2a09f5a469a6d4e05b6b691f190f5f7b944f"),
    "Pontius": (2, "de60baa5dc66fd804f9316f895bc5aa2b8f791c09d1ecc1ec39f8b199b8c15c7"),
    "NoInt1": (1, "d8234c428dedaa9de23b67df7d04aeee83befae73ceb6b38321b224955a9b667"),
    "NoInt2": (1, "a71c2810b1edcef8fec6b864c20c5f9d9908e530282a174772ce610999ca7c69"),
    "Filip": (10, "403b34689e401d915cb28bd69311d3ca5c3007d88d3b670b00e3203042315072"),
    "Longley": (1, "fc4b0c824f8f0b834eb8e7d1c4c7e0b3cebdd7987bcb085e8f5e1007582480ea"),
    "Wampler1": (5, "8bcd6f00dbe8c307ebc5c971e12b950eb3cdb75afbc2b38573082b5fcb0d7fbc"),
    "Wampler2": (5, "01ba5f08b5b9f84431f3754216e006939a80264a1caa69fe08b3cbc543f9ee3e"),
    "Wampler3": (5, "c5b025f6ebf0365de92d80e478ad826b01a6dfdafb71964ea8bae7eec993ce53"),
    "Wampler4": (5, "dcff32075a52ecf31af70dad340776237544b1a29b5034a40f8b3e6b607cf9c1"),
    "Wampler5": (5, "c4e260a6638db61287bfea75a2dd3b324c86c5d40931ddc6d8fab0c0305ffa39"),
}


def _load_dataset(name: str) -> BuiltinData:
    degree, sha256 = _SETS[name]
    path = PublicFile(f"nist/{name}.dat", f"{_DIRECTORY}/{name}.dat", sha256).fetch_path()
    lines = path.read_text("ascii").splitlines()[_FIRST_DATA_LINE - 1 :]
    rows = [[Fraction(cell) for cell in line.split()] for line in lines if line.strip()]
    # Powers of the printed decimals are exact, and are rounded once.
    X = np.array([[float(x**k) for x in row[1:] for k in range(1, degree + 1)] for row in rows])
    y = np.array([float(row[0]) for row in rows])
    terms = ["x", *(f"x^{k}" for k in range(2, degree + 1))]
    if name == "Longley":
        terms = [f"x{j}" for j in range(1, 7)]
    return BuiltinData(X, y, terms, intercept=not name.startswith("NoInt"))


def _describe_dataset(name: str, degree: int) -> str:
    if degree > 1:
        return f"NIST {name}: a polynomial of degree {degree}"
    descriptions = {"Longley": "six collinear columns", "Norris": "a line"}
    return f"NIST {name}: {descriptions.get(name, 'a line through the origin')}"


SUITE = make_suite(
    {
        f"nist-{name.lower()}": (_describe_dataset(name, degree), partial(_load_dataset, name))
        for name, (degree, _) in _SETS.items()
    }
)
