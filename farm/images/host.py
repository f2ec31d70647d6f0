"""An image that only describes a machine which somebody keeps by hand. There is nothing to download."""

from pathlib import PurePosixPath, PureWindowsPath

from farm.config.image import ImageDefinition
from farm.errors import InputError
from farm.images.windows.parts import SYSTEM_PATH
from farm.model.image import LockedImage

_LINUX_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]


def describe(name: str, digest: str, platform: str, definition: ImageDefinition) -> LockedImage:
    machine, windows = definition.machine, platform.startswith("win")
    assert machine
    root = machine.root or ("C:/farm" if windows else "/var/tmp/wheelfarm")
    kind = PureWindowsPath if windows else PurePosixPath
    for setting, paths in (("pythons", machine.pythons.values()), ("path", machine.path), ("root", [root])):
        for path in paths:
            if not kind(path).is_absolute() or len(kind(path).parts) < 2:
                raise InputError(
                    f"machine.{setting}: {path!r} is not a full path on {platform}.",
                    "Correct it, or name another image for those cells.",
                )
    folders = [*machine.path, *(SYSTEM_PATH if windows else _LINUX_PATH)]
    return LockedImage(
        name=name,
        platform=platform,
        definition=digest,
        pythons=machine.pythons,
        cuda=definition.cuda,
        glibc=definition.glibc,
        tools={str(tool): version for tool, version in machine.tools.items()},
        env={"PATH": (";" if windows else ":").join(folders)} | definition.env,
        root=kind(root).as_posix(),
    )
