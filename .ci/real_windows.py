"""Build a C extension with this Windows machine's own Python and MSVC, and prove it reproducible."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSION = "{}.{}".format(*sys.version_info)
FILES = {
    "config.toml": '[pools.here]\nkind = "local"\nsandbox = "host"\n',
    "images/windows.toml": f'[machine]\npythons = {{ "{VERSION}" = {json.dumps(sys.executable)} }}\n',
    "release.toml": f"""
        [source]
        path = "."
        [matrix]
        python = ["{VERSION}"]
        platform = ["win_amd64"]
        [test]
        run = ['python -c "import hello; assert hello.answer() == 42"']
    """,
}

project = Path(shutil.copytree(ROOT / "tests/projects/hello", Path(tempfile.mkdtemp(), "hello")))
(project / "images").mkdir()
for name, text in FILES.items():
    (project / name).write_text(text, encoding="utf-8")
sys.exit(subprocess.call([sys.executable, ROOT / "scripts/farm", "submit", "--verify"], cwd=project))
