"""Makes the `python` on PATH available as @python: its headers, its path and its wheel tag."""

_QUERY = """
import platform, sys, sysconfig
print(sys.executable)
print(sysconfig.get_path("include"))
print("cp{0}{1}-cp{0}{1}-linux_{2}".format(*sys.version_info[:2], platform.machine()))
"""

_BUILD = """
cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _local_python(context):
    answer = context.execute(["python", "-c", _QUERY])
    if answer.return_code:
        fail("Could not run python: " + answer.stderr)
    program, include, tag = answer.stdout.splitlines()
    context.symlink(include, "include")
    context.file("BUILD", _BUILD)
    context.file("defs.bzl", "PYTHON = %r\nTAG = %r\n" % (program, tag))

local_python = repository_rule(
    implementation = _local_python,
    environ = ["FARM_PYTHON", "PATH"],
    local = True,
)
