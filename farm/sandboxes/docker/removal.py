"""Remove containers and volumes, also while another request is removing them."""

import time
from collections.abc import Callable

from docker import APIClient
from docker.errors import APIError, NotFound

from farm.images.oci.engine import REQUEST_SECONDS


def remove_container(api: APIClient, name: str) -> None:
    _remove(lambda: api.remove_container(name, force=True, v=True), worth_waiting=lambda: True)


def remove_volume(api: APIClient, name: str) -> None:
    """A removed container leaves the engine's list first, and holds its volumes until its files are gone."""
    _remove(
        lambda: api.remove_volume(name),
        worth_waiting=lambda: not api.containers(all=True, filters={"volume": name}),
    )


def _remove(request: Callable[[], object], worth_waiting: Callable[[], bool]) -> None:
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            request()
            return
        except NotFound:
            return
        except APIError as error:
            if error.status_code != 409 or time.monotonic() > deadline or not worth_waiting():
                raise
        time.sleep(0.1)
