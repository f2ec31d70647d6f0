load("@python//:defs.bzl", "PYTHON", "TAG")

genrule(
    name = "wheel",
    srcs = [
        "//python:_native.so",
        "//python:demo/__init__.py",
    ],
    outs = ["demo-1.0.0-%s.whl" % TAG],
    cmd = PYTHON + " $(location //tools:make_wheel.py) $(python) $@ $(SRCS)",
    tools = ["//tools:make_wheel.py"],
)
