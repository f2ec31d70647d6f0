#!/bin/bash
# Provoke each failure with real tools, and write its log into /out. See README.md.
# With names, capture only those.
cd /src || exit
export HOME=/tmp LC_ALL=C.UTF-8

bazel_build() {
  bazel --output_user_root=/tmp/b --host_jvm_args=-XX:TieredStopAtLevel=1 build --noenable_bzlmod \
    --jobs=2 --show_progress_rate_limit=5 "$@"
}

workspace() {
  cat >BUILD
  : >WORKSPACE
}

log_gcc-unknown-error() {
  cat >a.cc <<'EOF'
int warn() { const char *text = "error: No space left on device"; return 0; }
#warning multiple definition of tastes: fatal error: out of memory allocating
int broken() { return missing; }
EOF
  printf 'all:\n\tg++ -Wall -fdiagnostics-color=always -c a.cc\n' >Makefile
  make
}

log_gcc-warnings-only() {
  echo 'int warn() { const char *text = "error: No space left on device"; int error = 1; return 0; }' >a.cc
  g++ -Wall -c a.cc
}

hungry_source() {
  printf '#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex(s)); }\n' >a.cc
}

log_gcc-address-limit() { hungry_source && (ulimit -v 100000 && g++ -O2 -c a.cc); }

# This one needs a container whose memory is limited to 64 MB.
log_gcc-killed() { hungry_source && g++ -O2 -c a.cc; }

log_gcc-disk-full() { echo 'char big[1000000] = {1};' >a.c && gcc -c a.c -o /small/a.o; }

log_gcc-name-too-long() { echo 'int x;' >a.c && gcc -c a.c -o "$(printf 'deep_%.0s' {1..60}).o"; }

log_gcc-unknown-processor() { echo 'int x;' >a.c && gcc -march=znver9 -c a.c; }

log_ld-duplicate() {
  echo 'int twice(void) { return 1; }' | tee a.c >b.c
  gcc -c a.c b.c && gcc -shared a.o b.o
}

log_ld-undefined() { echo 'int absent(void); int main() { return absent(); }' >a.c && gcc -c a.c && gcc a.o; }

log_nvcc-host-compiler() {
  echo '__global__ void k() {}' >a.cu
  nvcc -Wno-deprecated-gpu-targets -Xcompiler -U__GNUC__,-D__GNUC__=15 -E a.cu -o /dev/null
}

log_nvcc-architecture() { echo '__global__ void k() {}' >a.cu && nvcc -gencode arch=compute_37,code=sm_37 -c a.cu; }

log_nvcc-host-call() {
  printf 'float conjugate(float x) { return x; }\n__device__ float f(float x) { return conjugate(x); }\n' >a.cu
  nvcc -arch=sm_80 -ptx a.cu
}

log_python-missing-cudart() {
  echo 'int cudaFree(void *p) { return 0; }' >rt.c
  echo 'int cudaFree(void *); int f() { return cudaFree(0); }' >ext.c
  gcc -shared -fPIC rt.c -o libcudart.so.10.1 && gcc -shared -fPIC ext.c -L. -l:libcudart.so.10.1 -o ext.so
  rm libcudart.so.10.1
  /opt/python/cp312-cp312/bin/python -c 'import ext'
}

log_pip-compile-error() {
  echo 'int f(void) { return missing; }' >ext.c
  echo 'from setuptools import *; setup(name="demo", ext_modules=[Extension("ext", ["ext.c"])])' >setup.py
  /opt/python/cp312-cp312/bin/python -m pip wheel --no-index --no-build-isolation --no-cache-dir .
}

log_bazel-compile-error() {
  printf 'int warn() { int unused; return 0; }\nint broken() { return missing; }\n' >a.cc
  workspace <<<'genrule(name = "a", srcs = ["a.cc"], outs = ["a.o"], cmd = "g++ -Wall -c $< -o $@")'
  bazel_build //:a --build_event_json_file=/out/bazel-compile-error.events.json
}

log_bazel-download() {
  echo 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
http_archive(name = "eigen", urls = ["http://127.0.0.1:8000/eigen.tar.gz"],
             sha256 = "'"$(sha256sum </dev/null | cut -c-64)"'")' >WORKSPACE
  /opt/python/cp312-cp312/bin/python -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &
  sleep 3
  bazel_build @eigen//:all
  kill $!
}

log_bazel-old-option() { workspace </dev/null && bazel_build --incompatible_remove_native_http_archive=false //:all; }

log_bazel-wrong-version() {
  echo 'module(name = "demo", bazel_compatibility = [">=8.0.0"])' >MODULE.bazel
  workspace </dev/null
  # Bazel compares versions only once it has found the modules that it needs itself. Empty ones will do.
  while said=$(bazel_build --enable_bzlmod --registry=file:///src //:all 2>&1)
    [[ $said =~ (/src/modules/([^/]+)/([^/]+))/MODULE.bazel:\ not ]]; do
    mkdir -p "${BASH_REMATCH[1]}"
    echo "module(name = '${BASH_REMATCH[2]}', version = '${BASH_REMATCH[3]}')" >"${BASH_REMATCH[1]}/MODULE.bazel"
  done
  echo "$said"
}

log_bazel-heap() {
  workspace <<<'big = ["x" * 1000000 + str(i) for i in range(1000)]'
  bazel --output_user_root=/tmp/small --host_jvm_args=-Xmx64m build --noenable_bzlmod //:all
}

timed() { bazel_build //:all --profile="/out/$1.profile.gz" --build_event_json_file="/out/$1.events.json"; }

log_bazel-chain() {
  workspace <<'EOF'
genrule(name = "tile_functor", outs = ["a"], cmd = "sleep 20; touch $@")
genrule(name = "link", srcs = ["a"], outs = ["b"], cmd = "sleep 5; touch $@")
genrule(name = "quick", outs = ["c"], cmd = "touch $@")
EOF
  timed bazel-chain
}

log_bazel-wide() {
  workspace <<<'[genrule(name = "k%d" % i, outs = ["o%d" % i], cmd = "sleep 2; touch $@") for i in range(20)]'
  timed bazel-wide
}

log_bazel-cached() {
  workspace <<<'[genrule(name = "k%d" % i, outs = ["o%d" % i], cmd = "touch $@") for i in range(3)]'
  { bazel_build //:all --disk_cache=/tmp/cache && bazel_build //:all --disk_cache=/tmp/cache --nobuild; } 2>/dev/null
  rm bazel-bin/o?
  bazel_build //:all --disk_cache=/tmp/cache --build_event_json_file=/out/bazel-cached.events.json
}

for name in ${@:-$(declare -F | sed -n 's/^declare -f log_//p' | grep -v killed)}; do
  rm -rf /src/*
  "log_$name" >"/out/$name.log" 2>&1
done
