"""Inputs that are near enough to valid to get deep into a parser."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
few = settings(seeded, max_examples=40)

_EXTREMES = [b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 7 + b"\x80"]


def words(*vocabulary, most=12):
    """Text that is mostly made of these."""
    known = st.sampled_from(vocabulary)
    return st.lists(
        st.one_of(known, known.map(str), known.map(str.upper), st.text(max_size=2)), max_size=most
    ).map("".join)


@st.composite
def damaged(draw, *samples):
    """One of the samples with some bytes overwritten, and perhaps cut short."""
    data = bytearray(draw(st.sampled_from(samples)))
    places = st.integers(0, len(data) - 1)
    pieces = st.binary(min_size=1, max_size=4) | st.sampled_from(_EXTREMES)
    for at, piece in draw(st.lists(st.tuples(places, pieces), min_size=1, max_size=4)):
        data[at : at + len(piece)] = piece
    return bytes(data[: draw(st.none() | st.none() | places)])


def with_wrong_offset(zip_file):
    """Its members then seem to lie before its start."""
    return zip_file[:-6] + b"\xff\xff\0\0" + zip_file[-2:]


sizes = st.integers(1, 64)


def in_pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@contextmanager
def folder_with(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        yield Path(folder)
