"""Wheels, their binaries and their requirements, as anybody may have made them."""

import itertools
import struct
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from farm.errors import CheckFailed, InputError
from farm.runner.linux import elf
from farm.runner.places import Failure
from farm.runner.wheels.check import header_values, parse_name
from farm.runner.windows.repair import _binaries as dlls_of
from farm.wheels.audit import Facts
from farm.wheels.audit.whole import audit
from farm.wheels.binaries import cuda_architectures, newest_glibc, sections
from farm.wheels.changes.compare import read_contents
from farm.wheels.changes.requirements import differing, same_versions
from farm.wheels.check import check, dependencies
from farm.wheels.compare import Circumstances, compare
from farm.wheels.signing import open_envelope
from tests.properties.inputs import damaged, few, folder_with, seeded, with_wrong_offset, words
from tests.rigs.fake_pool import tiny_wheel


def elf_file(imports=("PyErr_Clear",), glibc=17):
    """A module that needs those symbols, and that version of libc.so.6."""
    names = [".dynstr", ".dynsym", ".dynamic", ".gnu.version_r", "libc.so.6", f"GLIBC_2.{glibc}", "PyInit_m"]
    text = "\0".join(["", *names, *imports, ""]).encode()
    at = {name: text.index(f"\0{name}\0".encode()) + 1 for name in (*names, *imports)}
    symbols = [struct.pack("<IBxH16x", at[name], 0x12, name == "PyInit_m") for name in ("PyInit_m", *imports)]
    versions = struct.pack("<HHIII8xII", 1, 1, at["libc.so.6"], 16, 0, at[f"GLIBC_2.{glibc}"], 0)
    contents = [
        (3, text, 0),
        (elf.DYNSYM, bytes(24) + b"".join(symbols), 24),
        (elf.DYNAMIC, struct.pack("<qQ16x", 1, at["libc.so.6"]), 16),
        (elf.VERNEED, versions, 0),
    ]
    body, table = struct.pack("<II48x", 0x6474E551, 6), bytes(64)
    for name, (kind, data, stride) in zip(names, contents, strict=False):
        table += struct.pack("<II16xQQII8xQ", at[name], kind, 64 + len(body), len(data), 1, 1, stride)
        body += data
    header = struct.pack("<HHI8xQQ4x6H", 3, 62, 1, 64, 64 + len(body), 64, 56, 1, 64, 5, 1)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + body + table


def pe_file(dll="python3.dll"):
    """A module that takes one function from that DLL."""
    imports = (
        struct.pack("<I8xII20xQ8x", 0x1028, 0x1046, 0x1028, 0x1038) + b"\0\0PyErr_Clear\0" + dll.encode()
    )
    optional = struct.pack("<H30xII16xII44xI8xII112x", 0x20B, 0x1000, 0x200, 0x2000, 0x200, 16, 0x1000, 40)
    headers = b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE", 0x8664, 1, len(optional), 0x2022)
    section = struct.pack("<8sIIII12xI", b".idata", 0x100, 0x1000, 0x100, 0x200, 0x40000040)
    return (headers + optional + section).ljust(0x200, b"\0") + imports.ljust(0x100, b"\0")


def fat_binary(architectures):
    entries = b"".join(struct.pack("<H2xIQ12xI", 2, 32, 4, number) + b"code" for number in architectures)
    return b"\x50\xed\x55\xba\1\0\x10\0" + struct.pack("<Q", len(entries)) + entries


names = st.text("abc_", min_size=1, max_size=6)


@few
@given(st.sets(names, max_size=4), st.integers(0, 99), names, st.sets(st.integers(1, 200)), st.binary())
def test_what_is_put_into_a_binary_is_read_from_it(imports, glibc, dll, architectures, around):
    binary = elf.Elf(content := elf_file(sorted(imports), glibc))
    assert (binary.imports(), binary.exports(), binary.needed()) == (imports, {"PyInit_m"}, ["libc.so.6"])
    assert list(binary.needed_versions()) == [("libc.so.6", f"GLIBC_2.{glibc}")]
    assert newest_glibc(content) == (2, glibc)
    assert [each.name for each in sections(content)] == [each.name for each in binary.sections[1:]]
    assert [each.name for each in sections(pe_file())] == ["PE header", ".idata"]
    name, wheel = tiny_wheel("cp312-cp312-win_amd64", more={"m.pyd": pe_file(f"{dll.upper()}.dll")})
    with folder_with({name: wheel}) as folder:
        assert dlls_of(str(folder / name)) == {"m.pyd": [f"{dll}.dll"]}
    found = cuda_architectures(around + fat_binary(architectures) + around)
    assert found >= {f"sm_{number}" for number in architectures}


@seeded
@given(damaged(elf_file()))
def test_a_damaged_elf_file_raises_only_what_callers_expect(content):
    for question in ("imports", "exports", "needed", "run_path", "needed_versions", "defined_versions"):
        with suppress(*elf.DAMAGE):
            assert len(list(getattr(elf.Elf(content), question)())) <= len(content)


@seeded
@given(damaged(pe_file()))
def test_a_damaged_pe_file_is_refused_or_read_by_the_runner(content):
    name, wheel = tiny_wheel("cp312-cp312-win_amd64", more={"m.pyd": content})
    with folder_with({name: wheel}) as folder, suppress(Failure):
        assert list(dlls_of(str(folder / name))) == ["m.pyd"]


BUILDS = Circumstances(((0, 1), (2, 3)), (1, 2), "second-host")


@seeded
@given(damaged(elf_file(), pe_file(), fat_binary([90])))
def test_a_damaged_binary_can_still_be_audited_gated_and_compared(content):
    name, wheel = tiny_wheel("cp311-abi3-linux_x86_64", more={"m.so": content})
    with folder_with({name: wheel, "a": content, "b": elf_file(), "c": pe_file()}) as folder:
        assert "metadata" not in [flaw.check for flaw in audit([folder / name], "3.12", Facts(), True)]
        assert read_contents(folder / name, "").compiled == {"m"}
        assert all(each.startswith(("sm_", "compute_")) for each in cuda_architectures(content))
        for sound in "bc":
            assert compare("file", folder / "a", folder / sound, BUILDS)


NAME, WHEEL = tiny_wheel("py3-none-any")


@seeded
@given(damaged(WHEEL))
@example(with_wrong_offset(WHEEL))
def test_a_damaged_wheel_is_refused_or_holds_what_it_did(wheel):
    with folder_with({NAME: wheel}) as folder:
        with suppress(InputError):
            assert read_contents(folder / NAME, "").size == len(wheel)
        with suppress(CheckFailed):
            check(folder / NAME, "3.12", "linux_x86_64")
            assert read_contents(folder / NAME, "").sources == {"tiny"}


@seeded
@given(
    words("Requires-Dist: ", "Requires-Python: ", "a", ">=3", "; extra == 'x'", "License-File: ", *"\n ,;(@"),
    words("[console_scripts]\n", "[DEFAULT]\n", "tool", " = ", "tiny:main", *"\n %[]./"),
)
def test_any_metadata_is_refused_or_audited(metadata, entry_points):
    more = {"tiny-1.0.dist-info/entry_points.txt": entry_points.encode()}
    name, wheel = tiny_wheel("py3-none-any", metadata=metadata, more=more)
    with folder_with({name: wheel}) as folder, suppress(CheckFailed):
        check(folder / name, "3.12", "linux_x86_64")
        assert all(map(Requirement, dependencies([folder / name])))
        assert {each.check for each in audit([folder / name], "3.12", Facts(), True)} <= {
            "metadata",
            "same-place",
        }


@seeded
@given(st.lists(st.lists(names, min_size=1, max_size=2), max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_headers_are_unfolded_and_end_at_the_body(values, line_end):
    lines = [line for value in values for line in ("Other-Tag: x", "tag: " + f"{line_end}\t".join(value))]
    text = line_end.join(["Name: a", *lines, "", "Tag: in the body"])
    assert header_values(text, "Tag") == [" ".join(value) for value in values]


parts = st.sampled_from(["a", "a_b", "1", "1.0+x", "py3", "py2.py3", "none", "any", "a.b", "", "\xe9", "a b"])


@seeded
@given(st.lists(parts, min_size=5, max_size=6))
def test_the_runner_reads_a_wheels_name_as_packaging_does(fields):
    with suppress(Failure, ValueError):
        name = "-".join(fields) + ".whl"
        assert parse_name(name).tags == set(map(str, parse_wheel_filename(name)[3]))


clauses = st.tuples(
    st.sampled_from([">=", ">", "<", "<=", "==", "!=", "~="]), st.sampled_from(["1.0", "1.1", "1.1.0", "2.0"])
)
ranges = st.lists(clauses.map("".join) | st.sampled_from(["==1.*", "!=1.1.*"]), max_size=3).map(",".join)
RELEASES = [".".join(numbers) for numbers in itertools.product("0123", "012", "01")]


@seeded
@given(ranges, ranges)
def test_version_ranges_are_the_same_just_when_they_allow_the_same(old, new):
    for other in (new, f"{old},{new}"):
        allowed = [list(SpecifierSet(each).filter(RELEASES)) for each in (old, other)]
        assert same_versions(old, other) == (allowed[0] == allowed[1])


requirements = words(
    *("a", "[x]", ">=1", "===x", "@ file:///a", "; ", " and ", " or ", "extra", "python_version", "os_name"),
    *(" == ", " ~= ", " in ", '"3.9"', '"nt"', '"1!2"', *"(),"),
)


@seeded
@given(requirements, requirements)
@example(">=" + "1" * 5000, ">=1")
def test_any_requirements_can_be_compared_both_ways(old, new):
    assert same_versions(old, new) == same_versions(new, old)
    old, new = f"a{old}", f"a{new}"
    assert not list(differing([old], [old]))
    assert list(differing([old], [new])) == [(b, a) for a, b in differing([new], [old])]


@seeded
@given(
    damaged(b'{"payloadType":"application/vnd.in-toto+json","payload":"e30=","signatures":[{"sig":"AAAA"}]}')
)
@example(b"[" * 100_000)
def test_a_damaged_envelope_is_refused_or_opened(envelope):
    with suppress(CheckFailed):
        payload, signatures = open_envelope(envelope)
        assert all(isinstance(each, bytes) for each in (payload, *signatures))
