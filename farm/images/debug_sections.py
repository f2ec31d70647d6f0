"""Keep a static library's debugging information out of what is linked with it.

`strip` would do, but not every machine that assembles an image can run the image's programs,
and all must make the same file.
"""

import struct

_ARCHIVE_MAGIC = b"!<arch>\n"
_MEMBER_HEADER = 60
_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SHF_EXCLUDE = 0x8000_0000


def without_debug_sections(archive: bytes) -> bytes:
    """The same archive, with a flag on each such section that tells the linker to leave it out."""
    data = bytearray(archive)
    position = len(_ARCHIVE_MAGIC)
    while position < len(data):
        size = int(data[position + 48 : position + 58])
        position += _MEMBER_HEADER
        if data.startswith(_ELF64_LITTLE_ENDIAN, position):
            _exclude(data, position)
        position += size + size % 2
    return bytes(data)


def _exclude(data: bytearray, start: int) -> None:
    (table,) = struct.unpack_from("<Q", data, start + 0x28)
    stride, count, names_index = struct.unpack_from("<HHH", data, start + 0x3A)
    (names,) = struct.unpack_from("<Q", data, start + table + names_index * stride + 0x18)
    for header in range(start + table, start + table + count * stride, stride):
        name, _, flags = struct.unpack_from("<IIQ", data, header)
        if data.startswith(b".debug_", start + names + name):
            struct.pack_into("<Q", data, header + 8, flags | _SHF_EXCLUDE)
