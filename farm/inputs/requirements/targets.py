"""Which wheels a cell's Python can install, best first."""

import re
from dataclasses import dataclass
from functools import cached_property

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from farm.config.matrix.axes import PLATFORMS
from farm.errors import InputError
from farm.model.tags import OLD_MANYLINUX, accepted_tags

DEFAULT_GLIBC = "2.28"
# The minor versions of glibc for which uv has a target.
_UV_GLIBCS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Target:
    python: str
    platform: str
    glibc_minor: int

    @classmethod
    def parse(cls, python: str, platform: str, glibc: str | None) -> "Target":
        version = re.fullmatch(r"3\.\d+t?", python)
        library = re.fullmatch(r"2\.(\d+)(\.\d+)*", glibc or DEFAULT_GLIBC)
        if not version or not library or platform not in PLATFORMS:
            raise InputError(
                f"Requirements cannot be resolved for Python {python} on {platform} with glibc {glibc}.",
                f"Use CPython 3 on one of: {', '.join(PLATFORMS)}.",
            )
        return cls(python, platform, int(library[1]))

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    @property
    def uv_platform(self) -> str:
        if self.platform == "win_amd64":
            return "x86_64-pc-windows-msvc"
        glibc = max((minor for minor in _UV_GLIBCS if minor <= self.glibc_minor), default=_UV_GLIBCS[0])
        return f"{self.platform.removeprefix('linux_')}-manylinux_2_{glibc}"

    def rank(self, file: str) -> int | None:
        """Lower is better. None if the file is not a wheel that this target can install."""
        try:
            offered = parse_wheel_filename(file)[3]
        except InvalidWheelFilename:
            return None
        return min((self._ranks[tag] for tag in offered if tag in self._ranks), default=None)

    @cached_property
    def _ranks(self) -> dict[Tag, int]:
        accepted = accepted_tags(self.python, self._platform_tags())
        return {tag: rank for rank, tag in enumerate(dict.fromkeys(accepted))}

    def _platform_tags(self) -> list[str]:
        if self.platform == "win_amd64":
            return [self.platform]
        names = [
            f"{name}_{self.platform.removeprefix('linux_')}"
            for minor in range(self.glibc_minor, 4, -1)
            for name in (f"manylinux_2_{minor}", OLD_MANYLINUX.get(minor))
            if name
        ]
        return [*names, self.platform]
