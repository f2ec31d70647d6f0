"""Make a Windows wheel work on a machine that has only Python."""

import os
import posixpath
import re
import shutil
import struct
import subprocess
import sys
import zipfile
from fnmatch import fnmatchcase
from typing import Dict, Iterator, List

from ..places import Failure, Places
from ..protocol import Finishing
from ..wheels.check import members
from ..wheels.facts import Facts
from ..wheels.normalise import deliver

# The driver's libraries belong to the user's machine, and must never be copied.
_DRIVER = ["nvcuda.dll", "nvml.dll"]
# A list, because a look into System32 would also find what installers have put there.
_WINDOWS = re.compile(
    r"(api-ms-win-[\w-]+|ext-ms-[\w-]+|activeds|advapi32|authz|avicap32|avifil32|avrt|bcrypt|bcryptprimitives"
    r"|bluetoothapis|cabinet|cfgmgr32|combase|comctl32|comdlg32|credui|crypt32|cryptui|d2d1|d3d(9|10|11|12)"
    r"|d3dcompiler_47|dbgeng|dbghelp|dcomp|ddraw|dhcpcsvc|dinput8|directml|dnsapi|dsound|dwmapi|dwrite|dxcore"
    r"|dxgi|dxva2|gdi32|gdiplus|glu32|hid|httpapi|icu|icuin|icuuc|imagehlp|imm32|iphlpapi|kernel32|kernelbase"
    r"|mf|mfplat|mfreadwrite|mpr|msacm32|mscms|mscoree|msi|msimg32|msvcrt|msvfw32|mswsock|ncrypt|netapi32"
    r"|normaliz|ntdll|odbc32|ole32|oleacc|oleaut32|oledlg|opengl32|pdh|powrprof|propsys|psapi|rpcrt4|secur32"
    r"|setupapi|shcore|shell32|shlwapi|sspicli|ucrtbase|uiautomationcore|urlmon|user32|userenv|usp10|uxtheme"
    r"|version|wevtapi|windowscodecs|winhttp|wininet|winmm|winscard|wintrust|winusb|wlanapi|wldap32|ws2_32"
    r"|wsock32|wtsapi32|xinput1_4|xmllite)\.dll|winspool\.drv"
)
_AMD64 = 0x8664
# For the two tables of imports: the number of the directory, an entry's size, and where it has the name.
_TABLES = ((1, 20, 12), (13, 32, 4))


def finish(places: Places, wheel: str, settings: Finishing, facts: Facts) -> bool:
    """Returns whether the wheel holds a binary."""
    built, wheel = members(wheel), _repair(wheel, places.scratch, settings)
    added = [name for name in members(wheel) if name not in built and name.lower().endswith(".dll")]
    facts.bundled += [{"member": name, "package": None} for name in added]
    return bool(_binaries(deliver(places, wheel)))


def _repair(wheel: str, scratch: str, settings: Finishing) -> str:
    """The wheel with the DLLs that it needs. Whether or not repair is on, none may be missing in the end."""
    binaries, declared = _binaries(wheel), [*_DRIVER, *settings.system_libraries]
    if binaries and settings.repair and not wheel.endswith("-any.whl"):
        # The folder's name is fixed, because delvewheel writes its arguments into the wheel.
        folder = scratch + "/repaired"
        matched = {dll for names in binaries.values() for dll in names if _is_declared(dll, declared)}
        left_out = sorted(matched | {name.lower() for name in declared})
        # Every release knows these spellings, but only newer ones know globs.
        options = ["--wheel-dir", folder, "--ignore-in-wheel", "--no-dll", ";".join(left_out)]
        if subprocess.call([shutil.which("delvewheel") or "delvewheel", "repair", *options, wheel]):
            path = os.environ["PATH"].split(";")
            foreign = _foreign(wheel, sys.version_info[:2], declared)
            on_path = {dll for dll in foreign for place in path if os.path.exists(os.path.join(place, dll))}
            _refuse({dll: binary for dll, binary in foreign.items() if dll not in on_path})
            raise Failure(
                f"delvewheel could not repair {os.path.basename(wheel)}; "
                "if users have a DLL that it misses, name that in build.system_libraries"
            )
        repaired = os.path.join(folder, os.path.basename(wheel))
        wheel = repaired if os.path.exists(repaired) else wheel
    _refuse(_foreign(wheel, sys.version_info[:2], declared))
    return wheel


def _refuse(missing: Dict[str, str]) -> None:
    if missing:
        needs = ", ".join(f"{binary} needs {dll}" for dll, binary in sorted(missing.items()))
        raise Failure(
            f"{needs}, which is neither in the wheel nor in Windows; put it on PATH for repair to copy, "
            "or if users have it, name it in build.system_libraries"
        )


def _binaries(wheel: str) -> Dict[str, List[str]]:
    """The DLLs that each of the wheel's 64-bit binaries loads, in lower case."""
    found = {}
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.lower().endswith((".pyd", ".dll", ".exe")):
                content = archive.read(name)
                try:
                    if _machine(content) == _AMD64:
                        found[name] = sorted(set(_imports(content)))
                    elif name.lower().endswith(".pyd"):
                        raise Failure(f"{name} is not built for win_amd64")
                except (struct.error, ValueError):
                    raise Failure(f"{name} is not a sound Windows binary") from None
    return found


def _foreign(wheel: str, python: "tuple[int, int]", declared: List[str]) -> Dict[str, str]:
    """The DLLs that are not in the wheel, Windows or Python, nor declared, and a binary that wants each."""
    with zipfile.ZipFile(wheel) as archive:
        present = {posixpath.basename(name).lower() for name in archive.namelist()}
    present |= {"python3.dll", "python3t.dll", "vcruntime140.dll"}
    present |= {"python{}{}{}.dll".format(*python, suffix) for suffix in ("", "t")}
    present |= {"vcruntime140_1.dll"} if python >= (3, 8) else set()
    return {
        dll: binary
        for binary, dlls in sorted(_binaries(wheel).items(), reverse=True)
        for dll in dlls
        if not (dll in present or _WINDOWS.fullmatch(dll) or _is_declared(dll, declared))
    }


def _is_declared(dll: str, declared: List[str]) -> bool:
    return any(fnmatchcase(dll, pattern.lower()) for pattern in declared)


def _header(content: bytes) -> int:
    start: int = struct.unpack_from("<I", content, 0x3C)[0]
    return start + 4 if content[start : start + 4] == b"PE\0\0" else 0


def _machine(content: bytes) -> int:
    header = content[:2] == b"MZ" and _header(content)
    return int(struct.unpack_from("<H", content, header)[0]) if header else 0


def _imports(content: bytes) -> Iterator[str]:
    header = _header(content)
    count, optional_size = struct.unpack_from("<2xH12xH", content, header)
    optional = header + 20
    sections = [
        struct.unpack_from("<12xIII", content, optional + optional_size + 40 * n) for n in range(count)
    ]

    def offset(address: int) -> int:
        for start, size, in_file in sections:
            if start <= address < start + size:
                return int(address - start + in_file)
        raise ValueError(address)

    (directories,) = struct.unpack_from("<I", content, optional + 108)
    for number, entry_size, name_at in _TABLES:
        table = (
            struct.unpack_from("<I", content, optional + 112 + 8 * number)[0] if number < directories else 0
        )
        while table:
            (name,) = struct.unpack_from("<I", content, offset(table) + name_at)
            if not name:
                break
            yield content[offset(name) : content.index(b"\0", offset(name))].decode("latin-1").lower()
            table += entry_size
