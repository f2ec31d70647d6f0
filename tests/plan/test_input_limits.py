"""Input past a limit is refused as a mistake, with its place."""

import json
import tomllib

import pytest

from farm.config.image import read_definition
from farm.config.matrix.cells import cells_of
from farm.config.matrix.selectors import selector
from farm.config.matrix.tables import MatrixFile
from farm.config.settings import load_settings
from farm.config.toml.file import TomlFile
from farm.config.toml.text import PastLimit, parse_toml
from farm.errors import InputError
from farm.images.locks import read_lock
from farm.images.oci.push import read_digests
from farm.inputs.requirements.declared import build_system, dependencies

LONG = "x" * 140_000
DEEP_MARKER = f"a; {'(' * 3000}os_name == 'nt'{')' * 3000}"


@pytest.fixture
def cells(tmp_path):
    def read(text):
        (tmp_path / "release.toml").write_text(f'[source]\npath = "."\n[matrix]\npython = "3.12"\n{text}')
        file = TomlFile(tmp_path / "release.toml", "")
        found = cells_of(file.validate(MatrixFile), file, print)
        file.raise_problems()
        return found

    return read


TOO_DEEP = {
    "key": "a." * 100_000 + "a = 1",
    "quoted key": '"a" . ' * 40 + "a = 1",
    "table": f"[{'a.' * 40}a]",
    "array of tables": f"[[{'a.' * 40}a]]",
    "lists": f"a = {'[' * 40}{']' * 40}",
    "keys in inline tables": f"a = {'{x = 1, b.b.b.b = ' * 10}1{'}' * 10}",
    "table and key": f"[{'a.' * 20}a]\n{'b.' * 20}b = 1",
}


@pytest.mark.parametrize("form", TOO_DEEP)
def test_every_form_of_nesting_counts(form):
    with pytest.raises(PastLimit, match="the most is 32 levels"):
        parse_toml(TOO_DEEP[form])


def test_marks_in_text_and_long_flat_files_are_no_nesting():
    marks = ".[{" * 40
    text = f"""# {marks}
    a = "\\"{marks}"
    b = '{marks}\\'
    c = \"\"\"\n"{marks}\\\n"\"\"\"
    d = '''\n'{marks}''''
    e = [{"1.5, [2.5], {x.y = 1}, " * 40}]
    """
    text += "".join(f"[[t.u{n}]]\nv.w = 1.0\n" for n in range(40))
    assert parse_toml(text) == tomllib.loads(text)


MISTAKES = {
    "nesting": (f"[build]\n{'a.' * 2000}a = 1", r"release\.toml:6: This is too deeply nested"),
    "number": (f"[build]\nrun = 0x{'f' * 5000}", r"release\.toml:6: This number is too long"),
    "marker": (f'[build]\nrequires = "{DEEP_MARKER}"', r"build\.requires: .* is not a requirement"),
    "mistakes": ("[build]\n" + "".join(f"k{n} = 1\n" for n in range(1100)), "has over 1,000 mistakes"),
    "overrides": ('[[overrides]]\nselect = "x{1..6000}"\n' * 50, r"overrides\[1\]\.select: .* 10,000 globs"),
    "variable": (f"[build]\nenv.A = '{LONG}'", r":6: build\.env: The variable A, .* 140,002 bytes"),
    "bytes": (f"[test]\nenv.A = '{'€' * 50_000}'", r"test\.env: The variable A"),
    "filled": (f"[build]\nenv.A = '{'{cell}' * 7000}'", r"build\.env: The variable A"),
    "command": (f"[[overrides]]\nselect = '*'\ntest.run = '{LONG}'", r"overrides\[0\]\.test\.run: A command"),
    "settings": (f"[build]\nflags = {json.dumps(['a=' + LONG[:70_000]] * 2)}", r"build\.flags: This list"),
    "together": (
        "[build.env]\n" + "".join(f"V{n} = '{'{cell}' * 5000}'\n" for n in range(20)),
        r"build\.env: The variables and a command have .* together",
    ),
    "cmd": (f"platform = 'win_amd64'\n[build]\nrun = '{LONG[:9000]}'", r"build\.run: .* cmd takes 8,191"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_matrix_past_a_limit_names_the_place(cells, mistake):
    text, message = MISTAKES[mistake]
    with pytest.raises(InputError, match=message):
        cells(text)


def test_the_longest_variable_that_linux_takes_is_allowed(cells):
    (cell,) = cells(f"[build]\nenv.A = '{LONG[:131_069]}'")
    assert len(cell.build.env["A"]) == 131_069
    with pytest.raises(InputError, match="131,072 bytes"):
        cells(f"[build]\nenv.A = '{LONG[:131_070]}'")


@pytest.mark.parametrize(
    "text",
    ["a{1..6000} b{1..6000}", "{1..99999999999}", "{" * 2000, "x" * 2000 + "{1..999}", "[" * 4000, LONG],
    ids=lambda text: text[:20],
)
def test_a_selector_is_limited_as_a_whole(text):
    with pytest.raises(ValueError, match=r"more than .* \* instead"):
        selector([text])


def test_a_selector_takes_ids_and_globs():
    ids = ["cp312-a", "cp313-a", "cp314-a", "cp314-b", "cp312-ab"]
    assert list(filter(selector(["cp3{12,13}-a *-[b]"]), ids)) == ["cp312-a", "cp313-a", "cp314-b"]


def test_a_projects_own_files_have_limits():
    deep = {"pyproject.toml": b"\n" + TOO_DEEP["key"].encode()}
    with pytest.raises(InputError, match=r"pyproject\.toml:2: This is too deeply nested"):
        build_system(deep.get)
    with pytest.raises(InputError, match="larger than 1 MiB"):
        build_system({"pyproject.toml": b"#" * (2 << 20)}.get)
    assert dependencies(deep.get) == []
    assert dependencies({"PKG-INFO": f"Requires-Dist: {DEEP_MARKER}".encode()}.get) == []


def test_lists_in_setup_py_that_name_each_other_are_read_once():
    lists = "".join(f"a{n + 1} = [a{n}, a{n}]\n" for n in range(2000))
    script = f"a0 = ['cython']\n{lists}setup(setup_requires=a2000)"
    assert build_system({"setup.py": script.encode()}.get).requires[2:] == ("cython",)


@pytest.mark.parametrize("read", [read_lock, read_digests, read_definition, load_settings])
def test_the_farms_other_files_have_the_same_limit(tmp_path, read):
    (tmp_path / "file").write_text(TOO_DEEP["key"])
    with pytest.raises(InputError, match="too deeply nested"):
        read(tmp_path / "file")
