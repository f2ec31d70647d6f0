"""The options that a source's `.bazelrc` adds to `bazel build`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from farm.recipes.context import Project

_CONFIG = re.compile(r"--config[= ]+[\"']?([\w.+-]+)")
_LINE = re.compile(r"(?:always|common|build)(?::(\S+))?\s+(.*)")
_IMPORT = re.compile(r"(?:try-)?import\s+[\"']?(?:%workspace%/)?([^\"'\s]+)")
LEGACY_FILE = "tools/bazel.rc"


@lru_cache(maxsize=8)
def options_by_config(project: Project) -> dict[str, str]:
    """Each config's options as one text. Those that always apply are under the empty name."""
    found: dict[str, str] = {}
    files = [".bazelrc", LEGACY_FILE]
    for file in files:
        text = (project.read(file) or b"").decode(errors="replace")
        for written in re.sub(r"\\\r?\n", " ", text).splitlines():
            line = re.sub(r"(^|\s)#.*", "", written).strip()
            if options := _LINE.match(line):
                config = options[1] or ""
                found[config] = f"{found.get(config, '')} {options[2]}"
            elif (imported := _IMPORT.match(line)) and imported[1] not in files:
                files.append(imported[1])
    return found


def applying(project: Project, arguments: Iterable[str], system: str) -> dict[str, str]:
    """The part of `options_by_config` that these arguments bring in, on `linux` or `windows`."""
    options = options_by_config(project)
    given = " ".join(arguments)
    by_platform = "--enable_platform_specific_config" in f"{given} {options.get('', '')}"
    configs = ["", *_CONFIG.findall(given), *([system] if by_platform else [])]
    for config in configs:
        configs += [name for name in _CONFIG.findall(options.get(config, "")) if name not in configs]
    return {config: options[config] for config in configs if config in options}
