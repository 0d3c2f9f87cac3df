"""mypy, run on a user's script, sees real types and refuses misspelt names."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import isotrope as iso

RIGHT = """
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import isotrope as iso

X = np.zeros((5, 3))
pca = iso.PCA(2, scale=True, missing="drop").fit(X)
assert_type(pca, iso.PCA)
assert_type(pca.set_params(whiten=True).partial_fit(X), iso.PCA)
assert_type(pca.components_, NDArray[np.float64])
assert_type(pca.rank_, int | None)
assert_type(pca.transform(X), NDArray[Any])
assert_type(pca.fit_transform("rows.csv"), NDArray[Any])
assert_type(pca.t2(X), NDArray[np.float64])
assert_type(iso.ICA().fit(X).converged_, bool)
assert_type(iso.cov(X, ddof=0), NDArray[np.float64])
assert_type(iso.nn.BatchNorm(3)(X), NDArray[Any])
assert_type(iso.report(pca, X, "pca.html"), Path)
loaded = iso.load("pca.npz")
assert isinstance(loaded, iso.PCA)
assert_type(loaded.mean_, NDArray[np.float64])
"""
WRONG = [
    "iso.PAC",
    "pca.component_",
    "iso.PCA(n_component=2)",
    'iso.PCA(whiten="yes")',
    "iso.cov(X, dof=0)",
    'iso.load("pca.npz").transfrom',
]
# Checking these libraries would take a minute, and no line above depends on them.
SETTINGS = """
[mypy]
follow_imports = silent
ignore_missing_imports = True
[mypy-torch.*,matplotlib.*,numba.*,dask.*,narwhals.*,onnx.*,polars.*,rich.*,click.*,jinja2.*,fastexcel.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_mypy_refuses_the_mistakes_and_nothing_else(tmp_path):
    # Any value could be assigned to None if the checker took it for Any.
    untyped = [
        f"_{kind.__name__}_{name}: None = iso.{kind.__name__}().{name}"
        for kind in (iso.PCA, iso.Whitening, iso.FactorAnalysis, iso.ICA)
        for name, member in inspect.getmembers(kind)
        if isinstance(member, property) and not name.startswith("_")
    ]
    lines = [*RIGHT.splitlines(), *WRONG, *untyped]
    (tmp_path / "user.py").write_text("\n".join(lines))
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    environment = os.environ | {"MYPYPATH": str(Path(iso.__file__).parent.parent), "PYTHONPATH": ""}
    command = [sys.executable, "-m", "mypy", "--no-color-output", f"--cache-dir={os.devnull}", "user.py"]
    said = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    refused = sorted({int(number) for number in re.findall(r"^user\.py:(\d+): error", said.stdout, re.M)})
    assert [lines[number - 1] for number in refused] == [*WRONG, *untyped], said.stdout + said.stderr
