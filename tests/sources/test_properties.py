"""What holds for any tree of files and for any archive."""

import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farm.errors import InputError
from tests.rigs.archives import link, member, tar_of
from tests.rigs.files import sha256
from tests.sources.unpacking import unpack

seeded = settings(max_examples=60, suppress_health_check=list(HealthCheck))

parts = st.sampled_from(["a", "a.b", "a-b", "A", "é", "名", "-x", "a b", "a\nb", "\udcff", "long" * 40])
paths = st.lists(parts, min_size=1, max_size=3).map("/".join)
contents = st.binary(max_size=8) | st.sampled_from([511, 512, 513]).map(bytes)
trees = st.dictionaries(paths, st.tuples(contents, st.booleans()), min_size=1, max_size=6).map(
    lambda tree: {
        path: file for path, file in tree.items() if not any(p.startswith(f"{path}/") for p in tree)
    }
)


def lay_out(parent, files, permissions=0o644, time=0):
    root = Path(tempfile.mkdtemp(dir=parent))
    for path, (data, executable) in files:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
        (root / path).chmod(permissions | 0o100 * executable)
        os.utime(root / path, (time, time))
    return str(root)


@seeded
@given(tree=trees, random=st.randoms(), permissions=st.sampled_from([0o400, 0o600, 0o666]))
def test_only_names_bytes_and_the_executable_bit_matter(take, tmp_path, tree, random, permissions):
    shuffled = random.sample(list(tree.items()), len(tree))
    one = take(path=lay_out(tmp_path, tree.items()), cache="one")
    other = take(path=lay_out(tmp_path, shuffled, permissions, random.randrange(2**31)), cache="other")
    assert one.digest == other.digest
    assert one.archive().read_bytes() == other.archive().read_bytes()


@pytest.mark.real
@seeded
@given(tree=trees)
def test_unpacking_gives_the_tree_back(take, tmp_path, tree):
    built = unpack(take(path=lay_out(tmp_path, tree.items())))
    files = [file for file in built.rglob("*") if file.is_file()]
    assert {str(f.relative_to(built)): (f.read_bytes(), os.access(f, os.X_OK)) for f in files} == tree


@seeded
@given(tree=trees, random=st.randoms())
def test_any_change_changes_the_digest(take, tmp_path, tree, random):
    path = random.choice(sorted(tree))
    data, executable = tree[path]
    rest = {name: file for name, file in tree.items() if name != path}
    variants = [
        tree,
        {**rest, path: (data + b"\0", executable)},
        {**rest, path: (data, not executable)},
        {**rest, f"{path}2": tree[path]},
        {**tree, "added": (b"", False)},
    ]
    assert len({take(path=lay_out(tmp_path, each.items())).digest for each in variants}) == len(variants)


places = st.lists(st.sampled_from("abc"), min_size=1, max_size=2).map("/".join)
targets = st.lists(st.sampled_from(["a", "b", "c", ".", "..", ".."]), min_size=1, max_size=3).map("/".join)
members = st.one_of(
    st.builds(member, places | targets),
    st.builds(link, places, targets),
    st.builds(link, places, targets),
    st.builds(member, places, type=st.just(tarfile.LNKTYPE), linkname=places),
)


@pytest.mark.real
@settings(seeded, max_examples=400)
@given(members=st.lists(members, min_size=1, max_size=3))
def test_an_archive_is_refused_or_stays_inside(take, tmp_path, members):
    data = tar_of(*members)
    (tmp_path / "any.tgz").write_bytes(data)
    try:
        taken = take(url="any.tgz", sha256=sha256(data))
    except InputError:
        return
    built = unpack(taken)
    assert all(os.path.lexists(built / name) for name in taken.names())
    assert all(Path(os.path.realpath(built / name)).is_relative_to(built) for name in taken.names())
