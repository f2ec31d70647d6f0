import ctypes
from pathlib import Path
from types import SimpleNamespace

_kernels = ctypes.CDLL(str(Path(__file__).with_name("libkernels.so")))
_kernels.BuiltWith.restype = ctypes.c_char_p
BUILT_WITH = _kernels.BuiltWith().decode().split()


def executing_eagerly():
    return True


def add(x, y):
    return SimpleNamespace(numpy=lambda: _kernels.Add(x, y))
