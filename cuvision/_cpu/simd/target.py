"""What the processor that kernels are compiled for can do."""

from numba.core.registry import cpu_target

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()

# Without them, LLVM converts float16 by a routine that numba does not link.
HAS_FLOAT16_INSTRUCTIONS = _TRIPLE.startswith(("aarch64", "arm64")) or "+f16c" in _FEATURES
_HAS_AVX512 = "+avx512f" in _FEATURES.split(",")


def register_bytes() -> int:
    """64 with AVX-512, which has 32 registers. Other processors are taken to have AVX2's 16."""
    return 64 if _HAS_AVX512 else 32
