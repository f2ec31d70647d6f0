"""The local Docker engine, and what tests put there."""

from contextlib import contextmanager

import pytest

from farm.images.oci.engine import local_engine
from tests.rigs.tiers import need_real


@contextmanager
def docker_engine():
    """The local engine. Without one the test is skipped."""
    need_real("Docker")
    client = local_engine() or pytest.skip("no Docker engine answers")
    try:
        yield client
    finally:
        client.close()


def push(client, image, reference):
    """Push a local image as `REPOSITORY:TAG`, and return its `REPOSITORY@DIGEST`."""
    repository, _, tag = reference.rpartition(":")
    client.api.tag(image, repository, tag)
    events = list(client.api.push(repository, tag, stream=True, decode=True))
    assert not any("error" in event for event in events), events
    return next(f"{repository}@{event['aux']['Digest']}" for event in events if "aux" in event)


def forget(client, *names):
    """Remove those images under all of their names."""
    from docker.errors import NotFound

    for name in names:
        try:
            client.images.remove(client.images.get(name).id, force=True)
        except NotFound:
            continue
