#include <Python.h>

int first(void), second(void);

static PyObject *answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(first() + second()); }

static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "hello", NULL, -1, methods};

PyMODINIT_FUNC PyInit_hello(void) { return PyModule_Create(&module); }
