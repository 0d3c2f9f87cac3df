"""`make gpu` installs nothing, so what it runs must load without the other development tools."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ABSENT = ["anndata", "chardetng_py", "dask", "faiss", "fastexcel", "h5py", "polars", "xarray", "xlsxwriter", "zarr"]


def test_the_device_tests_and_rows_load_without_the_extras():
    paths = re.search(r"\$\(PYTHON\) -m pytest -q (.*)", (ROOT / "Makefile").read_text())[1].split()
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT}));"
        "import benchmarks.workloads.gpu, pytest; sys.exit(pytest.main(['--collect-only', '-qq', *sys.argv[1:]]))"
    )
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # Zarr has a plugin.
    done = subprocess.run([sys.executable, "-c", script, *paths], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
