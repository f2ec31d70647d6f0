exports_files(["demo/__init__.py"])

cc_binary(
    name = "_native.so",
    srcs = ["bindings.cc"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [
        "//core",
        "@python//:headers",
    ] + select({
        "//cuda:enabled": ["//cuda"],
        "//conditions:default": [],
    }),
)
