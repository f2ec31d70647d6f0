"""Try what a run would need, at no cost, and say what to do about each thing that fails."""

import secrets
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from farm.cache.session import external_server
from farm.config.settings import Settings
from farm.errors import FarmError, InfrastructureError, Refused
from farm.execution.journal import run_folder
from farm.files import remove_tree, write_atomically
from farm.home import farm_home, farm_images
from farm.pools import open_pools
from farm.pools.base import Pool
from farm.store import open_store
from farm.store.base import content_of

_LEAST_FREE = 2 << 30


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    exit_code: int = 0


def examine(settings: Settings) -> Iterator[Finding]:
    state = run_folder(f"doctor-{secrets.token_hex(4)}")
    checks: dict[str, Callable[[], str]] = {
        "FARM_HOME": partial(_folder, farm_home()),
        "FARM_IMAGES": partial(_folder, farm_images()),
        "store": partial(_store, settings),
        "cache": partial(_cache, settings),
    }
    for name, pool in open_pools(settings, state.name, state).items():
        checks[f"pool {name}"] = partial(_pool, pool)
    yield Finding("config", True, str(settings.path or "none, so the defaults hold"))
    for name, check in checks.items():
        try:
            yield Finding(name, True, check())
        except (FarmError, OSError) as error:
            yield Finding(name, False, str(error), getattr(error, "exit_code", 3))
    remove_tree(state)


def _folder(folder: Path) -> str:
    probe = folder / f"doctor-{secrets.token_hex(4)}"
    write_atomically(probe, b"")
    probe.unlink()
    free = shutil.disk_usage(folder).free
    if free < _LEAST_FREE:
        raise InfrastructureError(
            f"{folder} has only {free >> 20} MiB free.", "Free some, or choose another."
        )
    return f"{folder}, {free >> 30} GiB free"


def _store(settings: Settings) -> str:
    store = open_store(settings.config.store, settings.base)
    key, content = f"doctor/{secrets.token_hex(8)}", secrets.token_bytes(16)
    store.put(key, content)
    read = content_of(store, key)
    store.delete([key])
    if read != content:
        raise InfrastructureError(
            f"{store.location()} did not give back what was written.", "Check the server."
        )
    return f"{store.location()} can be written and read"


def _cache(settings: Settings) -> str:
    config = settings.config.cache
    if config.mode == "off" or not (server := external_server(settings)):
        return "off" if config.mode == "off" else f"embedded, in {farm_home() / 'cache'}"
    import requests
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    url = urlsplit(server.url)
    try:
        if url.scheme.startswith("grpc"):
            socket.create_connection((str(url.hostname), url.port or 443), timeout=10).close()
            return f"{config.url} accepts connections"

        headers = {"Authorization": server.authorization} if server.authorization else {}
        # Builds have the public authorities, and none that only this machine trusts.
        verify = str(settings.resolve(config.ca_file)) if config.ca_file else DEFAULT_CA_BUNDLE_PATH
        absent = f"{url.geturl()}/ac/{secrets.token_hex(32)}"
        code = requests.get(absent, headers=headers, verify=verify, timeout=10).status_code
    except OSError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = "Check the host's name, and give the authority that signed it as cache.ca_file."
            raise Refused(f"Builds would not trust the certificate of {config.url}.", advice) from None
        if _is_only_for_workers(str(url.hostname), settings):
            return f"{config.url} is out of this machine's reach, so it was not tried; only the pools need it"
        advice = "Check cache.url and cache.ca_file."
        raise InfrastructureError(f"{config.url} does not answer ({type(error).__name__}).", advice) from None
    if code not in (204, 404):
        raise Refused(f"{config.url} answers HTTP {code}.", "Check cache.url, cache.user and the token.")
    return f"{config.url} answers, {config.mode}"


def _is_only_for_workers(host: str, settings: Settings) -> bool:
    if any(pool.kind == "local" for pool in settings.pools.values()):
        return False
    with suppress(ValueError):
        return ip_address(host).is_private and not ip_address(host).is_loopback
    return host.endswith((".svc", ".svc.cluster.local", ".internal"))


def _pool(pool: Pool) -> str:
    offer = pool.offer()
    jobs = offer.machines * offer.slots
    return f"{pool.check()}; {offer.platform}, up to {jobs} at once, {'a' if offer.gpu else 'no'} GPU"
