#include <Python.h>

#include <memory>
#include <stdexcept>
#include <vector>

#include "core/saxpy.h"
#ifdef DEMO_CUDA
#include "cuda/saxpy.h"
#endif

namespace {

using Owned = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

bool read_floats(PyObject* sequence, std::vector<float>& values) {
  Owned items(PySequence_Tuple(sequence), Py_DecRef);
  if (!items) return false;
  for (Py_ssize_t i = 0; i < PyTuple_Size(items.get()); ++i) {
    values.push_back(static_cast<float>(PyFloat_AsDouble(PyTuple_GetItem(items.get(), i))));
    if (PyErr_Occurred()) return false;
  }
  return true;
}

PyObject* to_list(const std::vector<float>& values) {
  Owned list(PyList_New(values.size()), Py_DecRef);
  for (std::size_t i = 0; list && i < values.size(); ++i) {
    PyObject* item = PyFloat_FromDouble(values[i]);
    if (!item) return nullptr;
    PyList_SetItem(list.get(), i, item);
  }
  return list.release();
}

template <auto compute>
PyObject* call(PyObject*, PyObject* arguments) {
  float a;
  PyObject *x_object, *y_object;
  if (!PyArg_ParseTuple(arguments, "fOO", &a, &x_object, &y_object)) return nullptr;
  try {
    std::vector<float> x, y;
    if (!read_floats(x_object, x) || !read_floats(y_object, y)) return nullptr;
    return to_list(compute(a, x, std::move(y)));
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyMethodDef methods[] = {
    {"saxpy", call<demo::saxpy>, METH_VARARGS, "saxpy(a, x, y): the list a * x + y."},
#ifdef DEMO_CUDA
    {"saxpy_gpu", call<demo::saxpy_gpu>, METH_VARARGS, "saxpy_gpu(a, x, y): the same, on the GPU."},
#endif
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "demo._native", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&module); }
