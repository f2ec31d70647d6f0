load(
    "@local_config//:defs.bzl",
    "CUDA_TOOLKIT_PATH",
    "GCC_HOST_COMPILER_PATH",
    "HERMETIC_CUDA_COMPUTE_CAPABILITIES",
    "TF_CUDA_COMPUTE_CAPABILITIES",
)

package(default_visibility = ["//visibility:public"])

# The real project downloads a toolkit where configure.py names none.
TOOLKIT = CUDA_TOOLKIT_PATH or "/usr/local/cuda"

NUMBERS = [
    name.split("_")[-1].replace(".", "")
    for name in (HERMETIC_CUDA_COMPUTE_CAPABILITIES or TF_CUDA_COMPUTE_CAPABILITIES).split(",")
]

config_setting(
    name = "cuda",
    define_values = {"using_cuda": "true"},
)

genrule(
    name = "cwise_op_gpu",
    srcs = ["cwise_op_gpu.cu"],
    outs = ["cwise_op_gpu.pic.o"],
    cmd = "%s/bin/nvcc -ccbin %s -Xcompiler=-fPIC %s -c $< -o $@" % (
        TOOLKIT,
        GCC_HOST_COMPILER_PATH,
        " ".join(["-gencode=arch=compute_%s,code=sm_%s" % (number, number) for number in NUMBERS]),
    ),
)

cc_binary(
    name = "libkernels.so",
    srcs = ["cwise_op.cc"] + select({":cuda": ["cwise_op_gpu.pic.o"], "//conditions:default": []}),
    linkopts = select({
        ":cuda": ["-L%s/lib64" % TOOLKIT, "-lcudart_static", "-ldl", "-lrt", "-pthread"],
        "//conditions:default": [],
    }),
    linkshared = True,
)
