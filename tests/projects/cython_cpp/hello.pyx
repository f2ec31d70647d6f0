# distutils: language = c++
from libcpp.string cimport string


def answer():
    cdef string text = b"x" * 42
    return text.size()
