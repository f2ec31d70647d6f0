package(default_visibility = ["//visibility:public"])

TOOLKIT = "/usr/local/cuda"

NVCC_FLAGS = [
    "-std=c++17 -O2 -I. -Xcompiler=-fPIC,-fvisibility=hidden",
    # Without this, the names of temporary files end up in the object, and no two builds agree.
    "--objdir-as-tempdir",
    # The driver compiles this for newer GPUs.
    "-gencode=arch=compute_90,code=compute_90",
] + ["-gencode=arch=compute_%d,code=sm_%d" % (sm, sm) for sm in (75, 80, 86, 89, 90)]

config_setting(
    name = "enabled",
    define_values = {"cuda": "true"},
)

genrule(
    name = "kernel",
    srcs = [
        "saxpy.cu",
        "saxpy.h",
        "//core:lengths.h",
    ],
    outs = ["saxpy.pic.o"],
    cmd = "%s/bin/nvcc %s -c $(location saxpy.cu) -o $@" % (TOOLKIT, " ".join(NVCC_FLAGS)),
)

cc_library(
    name = "cuda",
    srcs = ["saxpy.pic.o"],
    hdrs = ["saxpy.h"],
    defines = ["DEMO_CUDA"],
    # With the static runtime the wheel needs only a driver, and imports even without one.
    linkopts = [
        "-L%s/lib64" % TOOLKIT,
        "-lcudart_static",
        "-ldl",
        "-lrt",
        "-pthread",
    ],
    deps = ["//core"],
)
