"""Windows images: where their parts lie, and the steps that install them in a container or on a VM."""

import json
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from farm.errors import InputError
from farm.files import sha256_of_data, write_atomically
from farm.images.locks import SHIPPED
from farm.spec.image import ImageDefinition, WindowsParts
from farm.spec.locked_image import Download, LockedImage

PLATFORM = "win_amd64"
INSTALLATION = 1
"""Raise this with any change to what the steps install. It is part of every Windows image's identity."""

SYSTEM_PATH = [r"C:\Windows\System32", r"C:\Windows", r"C:\Windows\System32\WindowsPowerShell\v1.0"]
DELVEWHEEL_PYTHON = "3.12"
"""Releases of delvewheel that run on old Pythons are old too, so every image has this one for it."""

_SCRIPTS = SHIPPED.parent / "Dockerfiles" / "windows"
_STUDIO = r"C:\BuildTools"
_MSYS2 = r"C:\msys64"
_TOOLS = r"C:\tools"
_SDK_OF_2017, _SDK = "Windows10SDK.17763", "Windows10SDK.19041"


@dataclass(frozen=True)
class WindowsWanted:
    """A definition together with all that it inherits."""

    parts: WindowsParts
    pythons: tuple[str, ...] = ()
    cuda: str | None = None
    cuda_packages: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()

    def extended(self, by: ImageDefinition) -> "WindowsWanted":
        own = by.windows or WindowsParts()
        changed = own.model_dump(exclude_unset=True) | {"downloads": self.parts.downloads | own.downloads}
        pythons = set(by.pythons or self.pythons)
        return WindowsWanted(
            self.parts.model_copy(update=changed),
            tuple(sorted(pythons, key=lambda version: tuple(map(int, version.split("."))))),
            by.cuda or self.cuda,
            tuple(dict.fromkeys([*self.cuda_packages, *by.cuda_packages])),
            (*self.env, *by.env.items()),
        )

    def urls(self) -> dict[str, str]:
        """The address of each part that the image has."""
        parts = self.parts
        names = [f"msvc-{parts.msvc}", "msys2", "patch", "unzip", "git", *(["bazel"] if parts.bazel else [])]
        pythons = [*self.pythons, *([DELVEWHEEL_PYTHON] if parts.delvewheel else [])]
        names += [f"python-{version}" for version in pythons]
        names += [f"cuda-{self.cuda}"] if self.cuda else []
        names += [f"cudnn-{parts.cudnn}"] if parts.cudnn else []
        if unknown := [name for name in names if name not in parts.downloads]:
            raise InputError(
                f"windows.downloads: There is no address for {unknown[0]}.",
                f'Add "{unknown[0]}" = "URL" there.',
            )
        return {name: parts.downloads[name].replace("{version}", parts.bazel or "") for name in names}

    def check(self) -> None:
        if not (self.parts.base and self.parts.msvc and self.pythons):
            raise InputError("It needs pythons, windows.base and windows.msvc.", 'Add extends = "windows".')
        if bool(self.cuda) != bool(self.cuda_packages) or (self.parts.cudnn and not self.cuda):
            raise InputError(
                "cuda and cuda_packages go together, and windows.cudnn needs both.",
                'Set them, or extend an image that has them, such as "windows-cu129".',
            )
        self.urls()

    def declared(self, name: str, definition: str) -> LockedImage:
        """The image without its checksums."""
        tools = self.parts.model_dump(include={"msvc", "bazel", "cudnn", "delvewheel"}, exclude_none=True)
        return LockedImage(
            name=name,
            platform=PLATFORM,
            definition=definition,
            pythons={version: _python_folder(version) + r"\python.exe" for version in self.pythons},
            cuda=self.cuda,
            tools=tools,
            env=self._environment(),
            assembly=INSTALLATION,
            base=self.parts.base,
            cuda_packages=list(self.cuda_packages),
        )

    def _environment(self) -> dict[str, str]:
        # MSYS2 comes last, since it has a `find`, a `sort` and a `link` of its own.
        path = [rf"{_TOOLS}\bin", rf"{_TOOLS}\git\cmd", *SYSTEM_PATH, rf"{_MSYS2}\usr\bin"]
        env = {
            "BAZEL_VC": rf"{_STUDIO}\VC",
            "BAZEL_VC_FULL_VERSION": str(self.parts.msvc),
            "BAZEL_SH": rf"{_MSYS2}\usr\bin\bash.exe",
        }
        if self.cuda:
            env["CUDA_PATH"] = toolkit = _cuda_folder(self.cuda)
            path[:0] = [rf"{toolkit}\{folder}" for folder in ("bin", r"bin\x64", "libnvvp")]
        return env | {"PATH": ";".join(path)} | dict(self.env)


def install_files(image: LockedImage) -> dict[str, bytes]:
    """Put these in one folder and run `install.ps1` there, as an administrator."""
    if not image.downloads:
        raise InputError(
            f"The image {image.name!r} has nothing to install on Windows.",
            'Name a locked image that extends "windows".',
        )
    if image.assembly != INSTALLATION:
        raise InputError(
            f"The image {image.name!r} was locked by another version of wheelfarm.",
            "Use that version, or submit the matrix again.",
        )
    plan = {"identity": image.identity, "steps": _steps(image), "env": image.env}
    return {
        "install.ps1": _script("install.ps1"),
        "image.json": json.dumps(plan, indent=2).encode(),
        "requirements.txt": "".join(map(_requirement, image.python_packages)).encode(),
    }


def build_context(image: LockedImage) -> dict[str, bytes]:
    """All that a Windows engine needs to build the image."""
    dockerfile = _script("Dockerfile").replace(b"ARG BASE\n", f"ARG BASE={image.base}\n".encode())
    return install_files(image) | {"Dockerfile": dockerfile}


def write_context(image: LockedImage, folder: Path) -> None:
    try:
        for name, content in build_context(image).items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise InputError(
            f"Could not write into {folder}: {error.strerror}.", "Name another folder."
        ) from error


def _script(name: str) -> bytes:
    return (_SCRIPTS / name).read_bytes().replace(b"\r\n", b"\n")


def _requirement(pin: str) -> str:
    file, digest = pin.split()
    name, version, _, _ = parse_wheel_filename(file)
    return f"{name}=={version} --hash=sha256:{digest}\n"


def _python_folder(version: str) -> str:
    return r"C:\Python" + version.replace(".", "")


def _cuda_folder(version: str) -> str:
    return rf"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v{version}"


def _steps(image: LockedImage) -> list[dict[str, object]]:
    long_paths = (
        r"add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem /v LongPathsEnabled /t REG_DWORD /d 1 /f"
    )
    steps: list[dict[str, object]] = [{"name": "long paths", "program": "reg.exe", "arguments": long_paths}]
    for download in image.downloads:
        extension, action = _installing(image, download)
        source = {"url": download.url, "sha256": download.sha256, "file": download.name + extension}
        step = {"name": download.name, "download": source, **action}
        steps.append(step | {"mark": rf"{_TOOLS}\installed\{sha256_of_data(step)}"})
    if image.python_packages:
        venv = rf"{_TOOLS}\delvewheel"
        python = _python_folder(DELVEWHEEL_PYTHON) + r"\python.exe"
        install = r'-m pip install --no-cache-dir --no-deps --require-hashes -r "{here}\requirements.txt"'
        # Only the program goes on the PATH, which must lead to no Python.
        program = {"copy_from": rf"{venv}\Scripts\delvewheel.exe", "copy_to": rf"{_TOOLS}\bin\delvewheel.exe"}
        steps += [
            {"name": "an environment for delvewheel", "program": python, "arguments": f"-m venv {venv}"},
            {"name": "delvewheel", "program": rf"{venv}\Scripts\python.exe", "arguments": install, **program},
        ]
    return steps


def _installing(image: LockedImage, download: Download) -> tuple[str, dict[str, str]]:
    """The extension that the file needs, and what `install.ps1` does with it."""
    part, _, version = download.name.partition("-")

    def run(arguments: str, creates: str) -> tuple[str, dict[str, str]]:
        return ".exe", {"program": "{file}", "arguments": arguments, "creates": creates}

    if part == "msvc":
        components = ["VC.Tools.x86.x64", "VC.CMake.Project", _SDK_OF_2017 if version < "14.2" else _SDK]
        added = ["Workload.VCTools", *(f"Component.{name}" for name in components)]
        options = f"--quiet --wait --norestart --nocache --installPath {_STUDIO}"
        options += "".join(f" --add Microsoft.VisualStudio.{name}" for name in added)
        return run(options, rf"{_STUDIO}\VC\Tools\MSVC\{version}\bin\Hostx64\x64\cl.exe")
    if part == "python":
        left_out = (
            "Include_launcher=0 Include_test=0 Include_doc=0 Shortcuts=0 AssociateFiles=0 PrependPath=0"
        )
        folder = _python_folder(version)
        return run(f"/quiet InstallAllUsers=1 TargetDir={folder} {left_out}", rf"{folder}\python.exe")
    if part == "cuda":
        # Naming the packages leaves out the driver, which a container cannot have.
        packages = " ".join(f"{name}_{version}" for name in image.cuda_packages)
        return run(f"-s {packages}", rf"{_cuda_folder(version)}\bin\nvcc.exe")
    if part == "msys2":
        return run("-y -oC:\\", rf"{_MSYS2}\usr\bin\bash.exe")
    if part == "cudnn":
        toolkit = _cuda_folder(str(image.cuda))
        return ".zip", {"unzip_to": toolkit, "creates": rf"{toolkit}\include\cudnn.h"}
    if part == "git":
        return ".zip", {"unzip_to": rf"{_TOOLS}\git", "creates": rf"{_TOOLS}\git\cmd\git.exe"}
    if part == "bazel":
        return ".exe", {"copy_to": rf"{_TOOLS}\bin\bazel.exe"}
    # The rest are packages of MSYS2. pacman would want its key servers, and tar needs nothing.
    unpack = {"program": rf"{_MSYS2}\usr\bin\tar.exe", "arguments": '--force-local -xf "{file}" -C / usr'}
    return ".tar.zst", unpack | {"creates": rf"{_MSYS2}\usr\bin\{part}.exe"}
