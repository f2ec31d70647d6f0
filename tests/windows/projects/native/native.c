#include <Python.h>

__declspec(dllimport) int helper_answer(void);

static PyObject *answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(helper_answer()); }
/* A build in another folder would differ here. */
static PyObject *origin(PyObject *self, PyObject *unused) { return PyUnicode_FromString(__FILE__); }

static PyMethodDef methods[] = {
    {"answer", answer, METH_NOARGS, NULL}, {"origin", origin, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
