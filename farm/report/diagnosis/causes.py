"""The failures that the farm knows: the words that prove each, its cause and the next step.

A pattern is tried only on lines that failure.py picks out.
`{name}` in a text is that group of the pattern.
"""

import re
from dataclasses import dataclass, replace
from functools import cache


@dataclass(frozen=True)
class Cause:
    kind: str
    patterns: tuple[str, ...]
    cause: str
    next_step: str
    of_machine: bool = False
    """It makes sound code fail in odd ways, so it also explains an error that comes just before it."""


CAUSES = (
    Cause(
        "out-of-memory",
        (
            r"^farm: out of memory",
            r"Killed signal terminated program|internal compiler error: Killed|signal 9 \[Killed\]",
            r"unable to execute command: Killed|failed: \(Killed\)|died due to signal 9",
            r"virtual memory exhausted|: out of memory allocating|LLVM ERROR: out of memory"
            r"|: memory exhausted",
            r"[Cc]atastrophic error: out of memory|Memory allocation failure|Cannot allocate memory",
            r"OutOfMemoryError|ran out of memory|^MemoryError\b|instance of 'std::bad_alloc'",
            r"[Oo]ut of memory: Kill|OOMKilled|insufficient memory for the Java Runtime",
            r"error (?:C1060|C1002|C1076|C3859|LNK1102)\b|paging file is too small",
        ),
        "The build ran out of memory. A compiler that is killed for it has no bug.",
        "Give the build more memory (build.memory, or a larger machine), or run fewer jobs at once "
        "(build.cpus; Bazel's --jobs).",
        of_machine=True,
    ),
    Cause(
        "timed-out",
        (r"^farm: timed out",),
        "The build was still running when its time was up.",
        "Raise build.timeout, or use a larger machine. What had finished is in the shared cache, if "
        "that is on.",
    ),
    Cause(
        "silent",
        (r"^farm: silent for too long",),
        "The build printed nothing for so long that it was taken to be stuck.",
        "Look in the last lines for a prompt or a stalled download. If the step is just quiet, raise "
        "build.silence.",
    ),
    Cause(
        "disk-full",
        (r"No space left on device|Disk quota exceeded|not enough space on the disk|error LNK1180\b",),
        "The disk is full.",
        "Free some space (`farm gc`) or use a larger disk. TensorFlow's release builds had 300 GB.",
        of_machine=True,
    ),
    Cause(
        "cuda-host-compiler",
        (
            r"unsupported (?:GNU|clang|Microsoft Visual Studio) version",
            r"Host compiler targets unsupported OS|error STL1002\b",
        ),
        "This CUDA toolkit refuses the host compiler's version.",
        "Use a supported pair: `farm compat --cuda VERSION --gcc VERSION` (or --msvc) names the nearest. "
        "Do not edit host_config.h.",
    ),
    Cause(
        "unsupported-architecture",
        (
            r"Unsupported gpu architecture:? '?(?P<name>\w+)",
            r"unsupported CUDA gpu architecture: (?P<name>\w+)",
            r"Value '(?P<name>\w+)' is not defined for option 'gpu-(?:architecture|name|code)'",
        ),
        "This CUDA toolkit cannot compile for the GPU architecture {name}.",
        "Drop that compute capability or change the toolkit: "
        "`farm compat --cuda VERSION --capability {name}` names the nearest.",
    ),
    Cause(
        "unsupported-architecture",
        (
            r"bad value \(?['\u2018](?P<name>[\w.+-]+)['\u2019]\)? for .-m(?:arch|tune)=",
            r"unknown target CPU '(?P<name>[\w.+-]+)'",
        ),
        "This compiler does not know the processor architecture {name}.",
        "Name one that it knows in -march, or use an image with a newer compiler.",
    ),
    Cause(
        "host-call-from-device",
        (
            r"calling a (?:constexpr )?__host__ function.* from a (?:__host__ )?__(?:device"
            r"|global)__ function",
            r"reference to __host__ function .* in (?:__host__ )?__(?:device|global)__ function",
        ),
        "Device code calls a function that exists only on the host.",
        "Mark the function __host__ __device__, or update the library that holds it. In Eigen's "
        "TensorExecutor.h with Visual Studio 2019, an Eigen from December 2019 or later cures it, and the "
        "canary target //tensorflow/core/kernels:cwise_op_gpu shows it in minutes.",
    ),
    Cause(
        "missing-cudart",
        (
            r"(?i:could not|cannot|failed to) (?:find|load|dlopen).*?(?P<name>cudart64_\d+\.dll"
            r"|libcudart\.so[.\d]*\d)",
            r"(?P<name>cudart64_\d+\.dll|libcudart\.so[.\d]*\d).{0,200}(?:not found|cannot open shared)",
        ),
        "The program needs {name}, the runtime of one particular CUDA version, and it is not there.",
        "Install the CUDA version in that name (cudart64_100 is 10.0, cudart64_101 is 10.1), with its own "
        "cuDNN, and put it on the library path. nvcc and CUDA_PATH follow the toolkit that was "
        "installed last.",
    ),
    Cause(
        "missing-library",
        (
            r"(?i)(?:could not find|cannot load).*?(?P<name>(?:msvcp|vcruntime)140\w*\.dll)",
            r"(?i)(?P<name>(?:msvcp|vcruntime)140\w*\.dll).{0,200}not found",
        ),
        "{name}, a part of the Visual C++ runtime, is missing.",
        "Install a Visual C++ redistributable that is at least as new as the compiler.",
    ),
    Cause(
        "missing-library",
        (
            r"(?P<name>[\w.+-]+): cannot open shared object file",
            r"Could not (?:find module|load dynamic library|find) '(?P<name>[^']+\.dll)'",
            r"(?P<name>[\w.+-]+\.dll) (?:\(which is needed by .*\)|was) not found",
        ),
        "The library {name}, or one that it needs, is missing.",
        "Put it in the wheel, link it statically, or install it where the wheel runs.",
    ),
    Cause(
        "missing-library",
        (r"DLL load failed",),
        "A DLL that the module needs is missing or too old. Windows does not say which.",
        "List them with `dumpbin /dependents`. The usual ones are the Visual C++ runtime (msvcp140_1.dll) "
        "and the cudart64 of the CUDA version that the wheel was built with.",
    ),
    Cause(
        "path-too-long",
        (r"(?i)file ?name (?:or extension )?(?:is )?too long|path (?:is )?too long|error C1081\b",),
        "A path is longer than the system allows: 260 characters for many Windows programs, 255 for "
        "one name.",
        "Build in a short folder (for Bazel, --output_user_root=C:/b before the command), or shorten "
        "the name.",
    ),
    Cause(
        "duplicate-symbols",
        (r"multiple definition of|duplicate symbol|error (?:LNK2005|LNK1169)\b",),
        "A symbol is defined in two of the files that are linked together.",
        "Keep one definition (in a header, make it inline or extern), or link the library once. "
        "/FORCE:MULTIPLE only hides it.",
    ),
    Cause(
        "download-checksum",
        (r"Checksum was \w+ but wanted|DO NOT MATCH THE HASHES",),
        "A download does not have the checksum that was recorded for it.",
        "Find out why the file changed, or what a proxy sent in its place, before changing the checksum.",
    ),
    Cause(
        "download-failed",
        (
            r"Error downloading|Failed to download|could not download|Failed to fetch registry file",
            r"Error accessing registry|Could not resolve host|fatal: unable to access|urlopen error",
            r"Max retries exceeded with url|^curl: \(\d+\)|HTTP [Ee]rror [45]\d\d",
        ),
        "A download failed.",
        "Check the address, and the build machine's network, proxy and certificates. "
        "Bazel takes files fetched beforehand from --distdir.",
    ),
    Cause(
        "wrong-bazel",
        (
            r"requires Bazel \S+ \(specified in|Please (?:up|down)grade your bazel installation",
            r"Current Bazel version is \S+,? expected|Bazel version .{1,40} is not compatible with",
        ),
        "This source needs another version of Bazel.",
        "Use an image with the version in the source's .bazelversion. "
        "For TensorFlow, `farm compat --tensorflow VERSION` names it.",
    ),
    Cause(
        "wrong-bazel",
        (r"^(?:ERROR: .*Unrecognized option|\[?FATAL.*Unknown startup option): '?(?P<name>--[\w-]+)",),
        "This version of Bazel has no option {name}: it belongs to another version, or is misspelt.",
        "Use the Bazel version in the source's .bazelversion, or correct the option.",
    ),
    Cause(
        "killed",
        (
            r"Server terminated abruptly|(?:exit code|exit status|\(Exit|\] Error) 137\b|^Killed$"
            r"|: +\d+ Killed\b",
        ),
        "A process was killed from outside. The log does not say by what; most often memory ran out.",
        "Look in the machine's kernel log (dmesg). If it was memory, give the build more or run fewer jobs.",
    ),
)


@cache
def _compiled() -> list[tuple[Cause, re.Pattern[str]]]:
    return [(cause, re.compile(pattern)) for cause in CAUSES for pattern in cause.patterns]


def cause_of(line: str) -> Cause | None:
    """The cause that this line proves, with the names from the line filled in."""
    for known, pattern in _compiled():
        if match := pattern.search(line):
            names = match.groupdict()
            return replace(
                known, cause=known.cause.format(**names), next_step=known.next_step.format(**names)
            )
    return None
