"""Archives from anywhere, and the cache's own file of their contents."""

import tarfile
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st

from farm.errors import InfrastructureError, InputError
from farm.inputs.source.archives import from_url
from farm.inputs.source.spool import spooled
from farm.inputs.source.trees import FILE, FOLDER, LINK, follow
from tests.properties.inputs import damaged, folder_with, seeded, with_wrong_offset
from tests.rigs.archives import link, member, tar_of, zip_of
from tests.rigs.files import sha256

MEMBERS = [
    member("top/a", b"a", pax_headers={"mtime": "1.5", "path": "top/\xe9"}),
    link("top/l", "a"),
    member("top/h", type=tarfile.LNKTYPE, linkname="top/l"),
]
TAR = tar_of(*MEMBERS, compression="")[:2560]
ZIP = zip_of(("top/a", b"a", 0o100755), ("top/l", b"a", 0o120777), ("top/d/", b"", 0))


@seeded
@given(damaged(TAR, ZIP, tar_of(*MEMBERS, compression="xz")))
@example(with_wrong_offset(ZIP))
def test_a_damaged_archive_is_refused_or_stays_inside(data):
    with folder_with({"archive": data}) as folder, suppress(InputError):
        tree = from_url("archive", sha256(data), folder, folder / "cache")
        for path, entry in tree.entries.items():
            assert follow(tree.entries, path) is not None
            assert entry.mode in (LINK, FOLDER) or sha256(b"".join(tree.chunks(path))) == entry.content


@seeded
@given(st.binary(max_size=20), st.data())
def test_a_damaged_spool_never_gives_other_bytes(content, data):
    def fill(writer):
        writer.add_file("a", FILE, [content])

    with folder_with({}) as folder:
        file = spooled(folder, "key", "source", fill).file
        file.write_bytes(data.draw(damaged(file.read_bytes())))
        with suppress(InfrastructureError):
            assert b"".join(spooled(folder, "key", "source", fill).chunks("a")) == content
