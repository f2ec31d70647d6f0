"""`compile_inputs.py COMPILER ARGUMENTS`: what ccache runs in place of the preprocessor.

It answers with a digest of all that the compile depends on, which ccache puts into its key. Neither of
ccache's own ways is enough. A list of the headers that were read misses a new one that would be found first.
The preprocessor's text misses the columns that go into debugging information, and what the assembler reads.

It fails where it cannot tell, and ccache then compiles without the cache. It is copied out of the runner to
start quickly, so it imports none of that.
"""

import hashlib
import os
import re
import subprocess
import sys

_ENTERED_FILE = re.compile(rb'\n# \d+ "((?:[^"\\\n]|\\.)*)" 1')
_FIRST_FILE = re.compile(rb'(?:^|\n)# \d+ "((?:[^"\\\n]|\\.)*)"')
_ASM = re.compile(rb'asm(?:__)?\b(?:\s|\w+\b|(?<=\n)#[^\n]*\n)*\(((?:[^;"]|"(?:[^"\\\n]|\\.)*")*)')
# A macro can put a directive's name together from pieces.
_READS_A_FILE = re.compile(rb"(?i)\.(?:include|incbin|macro|irp)")
# A section's name and the like reach the assembler unquoted too.
_IN_ANY_STRING = re.compile(rb'\.inc(?:lude|bin)\s*\\"')


class Unknown(Exception):
    """The compile may read something that no digest here covers."""


def _unescaped(text: bytes) -> bytes:
    import codecs
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return codecs.decode(text, "unicode_escape", "replace").encode("latin-1", "replace")


def assembler_reads_files(preprocessed: bytes) -> bool:
    for statement in set(_ASM.findall(preprocessed)):
        joined = re.sub(rb'"\s*"', b"", re.sub(rb"\n#[^\n]*", b"", statement)).lstrip()
        # Raw strings and computed ones are not worth parsing.
        if b'R"' in joined or joined.startswith(b"("):
            return True
        if _READS_A_FILE.search(_unescaped(joined) if b"\\" in joined else joined):
            return True
    return bool(_IN_ANY_STRING.search(preprocessed))


def digest_of(argv: "list[str]") -> str:
    """`argv` preprocesses one file to standard output."""
    # With this flag, the text says where a precompiled header would stand in for the source.
    ran = subprocess.run([*argv, "-fpch-preprocess"], stdout=subprocess.PIPE)
    text = ran.stdout
    first = _FIRST_FILE.search(text)
    if ran.returncode or not first or b"pch_preprocess" in text or assembler_reads_files(text):
        raise Unknown
    named = {first.group(1), *_ENTERED_FILE.findall(text)}
    files = {_unescaped(name) if b"\\" in name else name for name in named}
    # Such as -fsanitize-ignorelist=FILE.
    files |= {os.fsencode(word.partition("=")[2]) for word in argv if word.startswith(("-f", "--"))}
    digest = hashlib.sha256(text)
    for file in sorted(filter(os.path.isfile, files)):
        with open(file, "rb") as stream:
            digest.update(hashlib.sha256(stream.read()).digest())
    return digest.hexdigest()


def _passes_of_nvcc(argv: "list[str]") -> "list[list[str]]":
    """nvcc reads a file once for the host and once for each GPU, and its -E shows only one of those."""
    import shlex

    compiling = [word for word in argv if word != "-E"]
    listed = subprocess.run([*compiling, "-c", "--dryrun"], stderr=subprocess.PIPE).stderr
    commands = [shlex.split(line[3:]) for line in os.fsdecode(listed).splitlines() if " -E " in line]
    if not commands:
        raise Unknown
    return [_without_output(command) for command in commands]


def _without_output(argv: "list[str]") -> "list[str]":
    return [word for before, word in zip(["", *argv], argv) if "-o" not in (before, word)]


def main(argv: "list[str]") -> int:
    command = _without_output(argv)
    try:
        if os.path.basename(argv[0]) == "nvcc":
            parts = [
                os.environ.get(f"NVCC_{name}", "") for name in ("PREPEND_FLAGS", "APPEND_FLAGS", "CCBIN")
            ]
            parts += map(digest_of, _passes_of_nvcc(command))
        else:
            parts = [digest_of(command)]
    except Unknown:
        return 1
    with open(argv[argv.index("-o") + 1] if "-o" in argv else 1, "wb") as out:
        out.write(os.fsencode("\n".join([*parts, ""])))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
