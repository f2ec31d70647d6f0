# Bazel does not know that this depends on the compiler, just as with its own C++ rules.
genrule(
    name = "compiler",
    outs = ["compiler.txt"],
    cmd = "echo 'const char *who = WHO;' | gcc -DWHO='\"stock\"' -E -P - > $@",
)

genrule(
    name = "twice",
    srcs = ["compiler.txt"],
    outs = ["twice.txt"],
    cmd = "cat $< $< > $@",
)
