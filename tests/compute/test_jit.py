import os
import shutil
import subprocess
import sys
from pathlib import Path

import isotrope as iso

KERNEL = """
from isotrope.compute.kernels.constant import VALUE
from isotrope.compute.kernels.jit import kernel

@kernel
def value():
    return VALUE
"""


def test_the_cache_serves_a_kernel_until_a_file_that_it_imports_changes(tmp_path):
    shutil.copytree(Path(iso.__file__).parent, tmp_path / "isotrope", ignore=shutil.ignore_patterns("__pycache__"))
    kernels = tmp_path / "isotrope" / "compute" / "kernels"
    (kernels / "probe.py").write_text(KERNEL)

    def value_and_hits(constant):
        (kernels / "constant.py").write_text(f"VALUE = {constant}")
        code = "from isotrope.compute.kernels.probe import value; print(value(), len(value.stats.cache_hits))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True).strip()

    assert list(map(value_and_hits, [1, 1, 2])) == ["1 0", "1 1", "2 0"]
