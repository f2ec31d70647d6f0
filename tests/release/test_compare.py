import gzip
import struct
import zipfile

import pytest

from farm.wheels.compare import Circumstances, compare

NOW = 1_800_000_000
AROUND = Circumstances(((NOW, NOW + 10), (NOW + 60, NOW + 70)), (16, 15), "second-builder")
PADDING = b"\0" * (3 << 20)


def portable_executable(stamp, data):
    header = struct.pack("<4sHHI8xHH", b"PE\0\0", 0x8664, 1, stamp, 0, 0)
    section = struct.pack("<8s8xII12xI", b".rdata", len(data), 128, 0x40000040)
    return b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 64) + header + section + data


def differences(folder, first, second):
    for name, members in (("first", first), ("second", second)):
        with zipfile.ZipFile(folder / name, "w") as wheel:
            for member, content in members.items():
                wheel.writestr(member, content)
    return compare("a.whl", folder / "first", folder / "second", AROUND)


CASES = {
    "unix time": (f"BUILT = {NOW}.25", f"BUILT = {NOW + 61}.5", ["a date"]),
    "__DATE__": ("Jan  5 2027", "Jan  6 2027", ["a date"]),
    "compact date": ("v20270105T101112", "v20270105T101159", ["a date"]),
    "large random number": ("SEED = 4127709331", "SEED = 1204471950", ["a random number"]),
    "uuid": ("id 9f1c22ab-77d0-4c1e", "id 03be91fa-1c2d-49aa", ["a random number"]),
    "listing": ("a.c\nb.c\nc.c\n", "c.c\na.c\nb.c\n", ["file order"]),
    "set": ("{'x', 'y'}", "{'y', 'x'}", ["file order"]),
    "nvcc": (b"\0tmpxft_00000a1_0-6_k.cpp\0", b"\0tmpxft_00000f7_0-6_k.cpp\0", ["a temporary path"]),
    "windows path": (r"C:\Temp\ab12\x.c", r"C:\Temp\zz9\x.c", ["a temporary path"]),
    "two causes": ("/tmp/ab1/x at 10:11:12", "/tmp/cd2/x at 10:12:13", ["a temporary path", "a date"]),
    "make -j": ("make -j16", "make -j15", ["the number of cores"]),
    "binary time": (PADDING + struct.pack("<Q", NOW), PADDING + struct.pack("<Q", NOW + 62), ["a date"]),
    "gzip": (gzip.compress(b"same", mtime=NOW), gzip.compress(b"same", mtime=NOW + 61), ["a date"]),
    "in gzip": (gzip.compress(b"/tmp/a1", mtime=0), gzip.compress(b"/tmp/b2", mtime=0), ["a temporary path"]),
    "pe": (portable_executable(NOW, b"x"), portable_executable(NOW + 61, b"x"), ["the linker's time stamp"]),
    "pe with /Brepro": (
        portable_executable(11, b"at 10:11:12"),
        portable_executable(97, b"at 10:11:59"),
        ["a date"],
    ),
    "no sign": ("fast path", "another way entirely", []),
    "empty": (b"", b"\0\1", []),
    "broken elf": (b"\x7fELF\0\1", b"\x7fELF\0\1\2", []),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_told_from_the_bytes(tmp_path, case):
    first, second, expected = CASES[case]
    (found,) = differences(tmp_path, {"same": "x", "file": first}, {"same": "x", "file": second})
    assert (found.member, [cause.name for cause in found.causes]) == ("file", expected)


def test_names_that_only_one_build_has_are_explained_too(tmp_path):
    (found,) = differences(tmp_path, {"cache/tmpab12cd_4.py": ""}, {"cache/tmpzz98xy76.py": ""})
    assert (found.first, found.second) == (["cache/tmpab12cd_4.py"], ["cache/tmpzz98xy76.py"])
    assert [cause.name for cause in found.causes] == ["a temporary path"]


def test_a_long_line_is_shown_where_it_differs(tmp_path):
    (found,) = differences(tmp_path, {"f": "x " * 5000 + "12:00:01"}, {"f": "x " * 5000 + "12:00:07"})
    assert found.second[0].endswith("12:00:07")
    assert len(found.second[0]) < 200


def test_an_output_that_is_only_named_like_a_wheel_is_compared_as_it_is(tmp_path):
    for name, text in (("first", "at 12:00:01"), ("second", "at 12:00:07")):
        (tmp_path / name).write_text(text)
    (found,) = compare("outputs/a.whl", tmp_path / "first", tmp_path / "second", AROUND)
    assert [cause.name for cause in found.causes] == ["a date"]
