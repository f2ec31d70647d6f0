import pytest

from farm.errors import InputError
from farm.inputs.requirements.declared import BuildSystem, build_system

LEGACY = BuildSystem(("setuptools>=40.8.0", "wheel"), "setuptools.build_meta:__legacy__", ())


def declared(pyproject=None, cfg=None, py=None):
    files = {"pyproject.toml": pyproject, "setup.cfg": cfg, "setup.py": py}
    return build_system({name: text.encode() for name, text in files.items() if text is not None}.get)


def test_the_declared_backend():
    text = '\ufeff[build-system]\r\nrequires = ["a>=1"]\r\nbuild-backend = "b:c"\r\nbackend-path = ["."]\r\n'
    assert declared(text) == BuildSystem(("a>=1",), "b:c", (".",))


def test_the_legacy_default():
    assert declared() == declared("[tool.ruff]") == LEGACY
    assert declared('[build-system]\nrequires = ["cython"]').requires == ("cython", *LEGACY.requires)
    assert declared('[build-system]\nrequires = ["setuptools<60"]').requires == ("setuptools<60",)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cfg": "[options]\nsetup_requires = a; b>=1"}, ("a", "b>=1")),
        ({"cfg": "[options]\nsetup_requires =\n a; os_name=='nt' # 5%\n b"}, ("a; os_name=='nt'", "b")),
        ({"cfg": "no section"}, ()),
        ({"py": "raise SystemExit('\\d')\nsetup(setup_requires=['a', 'wheel'])"}, ("a",)),
        ({"py": "NEEDS = ['a']\nsetuptools.setup(setup_requires=NEEDS + ['b'] + more())"}, ("a", "b")),
        ({"py": "setup(**{'setup_requires': 'a'})"}, ("a",)),
        ({"py": "N = ['a']\nif old:\n N = ['b']\nsetup(setup_requires=N)"}, ()),
        ({"py": "V = '1'\nsetup(setup_requires=['a>=' + V])"}, ()),
        ({"py": "A = '>=1'\nB = 'b'\nsetup(setup_requires=[B + A])"}, ()),
        ({"py": "N = N\nsetup(setup_requires=N)"}, ()),
        ({"py": "print 'Python 2'"}, ()),
    ],
)
def test_setup_requires_is_read_without_running_anything(files, expected):
    assert declared(**files).requires == LEGACY.requires + expected


def test_other_backends_do_not_use_setup_py():
    text = '[build-system]\nrequires = ["meson-python"]\nbuild-backend = "mesonpy"'
    assert declared(text, py="setup(setup_requires=['a'])").requires == ("meson-python",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[build-system\n", "not valid TOML.*line 1"),
        ("build-system = 1", "not a table"),
        ('[build-system]\nrequires = "a"', "requires is not a list"),
        ('[build-system]\nbuild-backend = "mesonpy"', "requires is missing"),
        ("[build-system]\nrequires = []\nbuild-backend = 1", "build-backend is not a name"),
    ],
)
def test_mistakes_name_the_file_and_the_key(text, message):
    with pytest.raises(InputError, match=f"pyproject.toml.*{message}"):
        declared(text)
