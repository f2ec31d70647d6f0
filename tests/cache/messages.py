"""Protocol buffers of the remote execution API, written by hand."""

from tests.rigs.files import sha256


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def digest(content):
    return field(1, sha256(content).encode()) + field(2, len(content))
