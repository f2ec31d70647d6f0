# Nothing here depends on Python or CUDA, so all cells of one image share these actions through the cache.
cc_library(
    name = "core",
    srcs = [
        "lengths.cc",
        "saxpy.cc",
    ],
    hdrs = [
        "lengths.h",
        "saxpy.h",
    ],
    visibility = ["//visibility:public"],
)

exports_files(["lengths.h"])
