#!/bin/bash
# build_pip_package FOLDER --project_name NAME. Like the real one, it runs from the top of the source.
set -eu
[ "$2" = --project_name ]
cd bazel-bin/tensorflow/tools/pip_package/build_pip_package.runfiles/org_tensorflow/tensorflow
python tools/pip_package/pack.py "$1" "$3" core/public/version.h python/__init__.py core/kernels/libkernels.so
