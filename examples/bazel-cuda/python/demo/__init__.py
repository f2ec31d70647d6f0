"""a * x + y for sequences of numbers: `saxpy` on the CPU and, where `has_cuda` is true, `saxpy_gpu`."""

from demo import _native

saxpy = _native.saxpy
has_cuda = hasattr(_native, "saxpy_gpu")
if has_cuda:
    saxpy_gpu = _native.saxpy_gpu
