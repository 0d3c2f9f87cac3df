"""The processor that the benchmark runs on."""

import platform
import re
from pathlib import Path

from llvmlite import binding

# The instructions that decide how quick a matrix product is, each with LLVM's features that provide it.
INSTRUCTIONS = {
    "AVX2": ["avx2"],
    "AVX-512": ["avx512f"],
    "VNNI": ["avx512vnni", "avxvnni"],
    "AMX": ["amx-int8"],
    "NEON": ["neon"],
    "DotProd": ["dotprod"],
    "SVE": ["sve"],
}


def instructions():
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot read them on some systems.
        return []
    return [name for name, providers in INSTRUCTIONS.items() if any(map(features.get, providers))]


def kind():
    """Describe the processor, as in "AMD EPYC (znver5): AVX2, AVX-512, VNNI"."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    name = model[1].strip() if model else platform.machine()
    return f"{name} ({binding.get_host_cpu_name()}): {', '.join(instructions()) or 'instructions unknown'}"
