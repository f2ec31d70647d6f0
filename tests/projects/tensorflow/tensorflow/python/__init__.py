import ctypes
from pathlib import Path
from types import SimpleNamespace

_kernels = ctypes.CDLL(str(Path(__file__).with_name("libkernels.so")))


def executing_eagerly():
    return True


def add(x, y):
    return SimpleNamespace(numpy=lambda: _kernels.Add(x, y))
