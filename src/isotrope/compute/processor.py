"""What this processor's integer arithmetic is worth, judged by its features and never by its model."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import NamedTuple


class Processor(NamedTuple):
    """What the integer kernels are built for.

    Attributes
    ----------
    lanes : int
        The 32-bit words in a vector.
    vnni : bool
        Whether it has dot products of int16 and of bytes.
    int16_cost : float
        Of a multiply-add, packing included, where one in BLAS's float32 costs 1.
    """

    lanes: int
    vnni: bool
    int16_cost: float

    @property
    def float64_lanes(self) -> int:
        """The columns in a group of float64: two vectors of them where there are 32 registers, and else one."""
        return 16 if self.lanes == 16 else 4

    @classmethod
    def of(cls, features: Collection[str]) -> Processor:
        """Read features as LLVM names them."""
        if "avx512vnni" in features and "avx512bw" in features:
            return cls(16, True, 0.52)
        if "avxvnni" in features:
            return cls(8, True, 0.55)
        # Without VNNI, int16 needs an add after each multiply, and gains only where another port can take that.
        # AVX-512 has none to spare. Nor has AMD, which alone has SSE4a, before the cores that brought VAES.
        gains = "avx2" in features and "avx512f" not in features and ("vaes" in features or "sse4a" not in features)
        return cls(8, False, 0.67) if gains else cls(4, False, 1.0)


@cache
def host() -> Processor:
    """Describe the processor that Numba compiles for. This imports Numba."""
    from numba.core import codegen, config

    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]
    return Processor.of({feature[1:] for feature in features.split(",") if feature.startswith("+")})
