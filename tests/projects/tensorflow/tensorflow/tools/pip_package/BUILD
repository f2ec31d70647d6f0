load(":wheel.bzl", "wheel_house")

FILES = [
    "pack.py",
    "//tensorflow:core/public/version.h",
    "//tensorflow:python/__init__.py",
    "//tensorflow/core/kernels:libkernels.so",
]

sh_binary(
    name = "build_pip_package",
    srcs = ["build_pip_package.sh"],
    data = FILES,
)

wheel_house(
    name = "wheel",
    srcs = FILES,
)
