"""From a link to a machine that runs jobs."""

from collections.abc import Callable
from contextlib import closing

from farm.errors import Refused
from farm.images.engine import engine_errors
from farm.images.push import Registry
from farm.pools import remote_windows
from farm.pools.base import Machine, Surroundings
from farm.pools.remote.engine import engine_of
from farm.pools.remote.link import Link
from farm.sandboxes.docker import DockerSandbox
from farm.sandboxes.leftovers import Leftover, in_engine


def open_machine(
    link: Link,
    *,
    name: str,
    platform: str,
    sandbox: str,
    around: Surroundings,
    registry: str | None,
    patience: float,
    is_gone: Callable[[], bool],
    description: str,
) -> Machine:
    """It asks once, and raises if the machine is not ready. The caller closes the sandbox, then the link.

    Later, a machine that does not answer is waited for until `patience` ends or `is_gone` says so.
    """
    if not _has_linux_containers(platform, sandbox):
        return remote_windows.open_machine(
            link,
            name=name,
            platform=platform,
            sandbox=sandbox,
            around=around,
            patience=patience,
            is_gone=is_gone,
            description=description,
        )
    pushed = Registry.beside(around.site, registry) if registry else None
    client = engine_of(link)
    try:
        with engine_errors(f"describe {description}"):
            engine = client.api.info()
        if (found := f"{engine['OSType']}_{engine['Architecture']}") != platform:
            place = around.site.describe(f"pools.{around.name}.platform")
            raise Refused(
                f"{place}: {description} is {found}, not {platform}.",
                "Correct the platform, or move the machine to another pool.",
            )
    except BaseException:
        client.close()
        raise
    containers = DockerSandbox(
        client,
        run=around.run,
        machine=name,
        progress=around.progress,
        mirror=around.site.config.mirrors.conda,
        reach=lambda port: f"127.0.0.1:{link.reverse(port)}",
        patience=patience,
        is_gone=is_gone,
        registry=pushed,
        description=description,
    )
    return Machine(containers, engine["NCPU"], engine["MemTotal"], description)


def leftovers_on(link: Link, *, platform: str, sandbox: str) -> list[Leftover]:
    """They can be removed for as long as the link is open."""
    if not _has_linux_containers(platform, sandbox):
        return remote_windows.leftovers_on(link, platform=platform, sandbox=sandbox)
    with closing(engine_of(link)) as client:
        return in_engine(client)


def _has_linux_containers(platform: str, sandbox: str) -> bool:
    return sandbox != "host" and platform != "win_amd64"
