"""What `farm init` writes."""

import tomllib

import pytest

from farm.config.matrix.starter import starter
from tests.rigs.files import write_files

LOOKS = 'import os\nos.environ.get("CIBUILDWHEEL")'


@pytest.mark.parametrize(
    ("files", "is_set"),
    [
        ({"setup.py": LOOKS}, True),
        ({"pyproject.toml": "[tool.cibuildwheel.linux]"}, True),
        ({"setup.py": "from support.ext import modules", "support/ext.py": LOOKS}, True),
        ({"pyproject.toml": "build-system.backend-path = ['pkg']", "pkg/hooks/a.py": LOOKS}, True),
        ({"pyproject.toml": "", "src/CMakeLists.txt": "if(DEFINED ENV{CIBUILDWHEEL})"}, True),
        ({"MODULE.bazel": "", ".bazelrc": "build --action_env=CIBUILDWHEEL"}, True),
        ({"setup.py": "", "tests/test_build.py": LOOKS, "conftest.py": LOOKS, "demo/a.py": LOOKS}, False),
        ({"setup.py": "", "env/pyvenv.cfg": "", "env/lib/setup.py": LOOKS}, False),
        ({"pyproject.toml": "a = " + "[" * 5000}, False),
    ],
)
def test_cibuildwheels_variable_is_set_where_the_build_may_expect_it(tmp_path, files, is_set):
    written = tomllib.loads(starter(write_files(tmp_path, files), ".", ["3.12"]))
    assert written.get("build", {}).get("env") == ({"CIBUILDWHEEL": "1"} if is_set else None)
