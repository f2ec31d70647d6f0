"""How the files that builds get differ from their commit.

`git status` answers from the index, and can be told in many ways to overlook a file. So the files are
compared with the commit itself here, and git is asked only about conversions such as line ends.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping

from farm.files import sha256_of_chunks
from farm.inputs.source.git.checkout import Checkout
from farm.inputs.source.git.command import blob_id, encode, git, output_of, records
from farm.inputs.source.trees import LINK, Entry

# Windows allows a command line of 32,000 characters.
_PATHS_AT_ONCE = 100


def differing(
    checkout: Checkout,
    entries: Mapping[str, Entry],
    chunks: Callable[[str], Iterator[bytes]],
    known: Mapping[str, str],
    matched: dict[str, str],
) -> list[str]:
    """The checkout's paths that are not as in its commit. `entries` are those of the whole source.

    `known` leads from a path to a sha256 and an object id that are known to match. Those of this time are
    added to `matched`.
    """
    different, converted = [], {}
    for path, (mode, object_id) in checkout.committed.items():
        name = checkout.place + path
        entry = entries.get(name)
        if entry is None or entry.mode != mode:
            different.append(path)
        elif mode == LINK:
            target = encode(entry.content)
            if blob_id(len(target), [target], like=object_id) != object_id:
                different.append(path)
        else:
            pair = f"{entry.content} {object_id}"
            if known.get(name) == pair or blob_id(entry.size, chunks(name), like=object_id) == object_id:
                matched[name] = pair
            else:
                converted[path] = pair

    paths = list(converted)
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        some = paths[start : start + _PATHS_AT_ONCE]
        unedited = _unedited(checkout, some, entries)
        different += [path for path in some if path not in unedited]
        for path in unedited:
            # This fails if what git has just read is no longer the file that was hashed.
            deque(chunks(checkout.place + path), maxlen=0)
            matched[checkout.place + path] = converted[path]
    return different


def _unedited(checkout: Checkout, paths: list[str], entries: Mapping[str, Entry]) -> set[str]:
    """Those files that differ from the commit only by what git does in checking them out."""
    object_ids = git(checkout.root, "hash-object", "--", *paths).split()
    same = {path for path, id in zip(paths, object_ids, strict=True) if id == checkout.committed[path][1]}
    answers = records(checkout.root, "check-attr", "-z", "filter", "ident", "--", *same) if same else []
    for path, value in zip(answers[::3], answers[2::3], strict=True):
        # A filter may drop an edit on the way in. That of Git LFS cannot, as it gives the file's digest.
        if value not in ("unspecified", "unset", "lfs"):
            fresh = output_of(checkout.root, "cat-file", "--filters", f"{checkout.commit}:./{path}")
            if sha256_of_chunks(fresh) != entries[checkout.place + path].content:
                same.discard(path)
    return same
