"""Ask a running cache server for its figures."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import requests

from farm.errors import InfrastructureError, InputError, Refused
from farm.urls import is_plain_url


def server_stats(url: str, token: str, authority: Path | None = None) -> dict[str, int]:
    """`url` may carry a prefix, as it does in a client's settings."""
    if not is_plain_url(url):
        raise InputError("--url is not a server's address.", "Write https://HOST:PORT, without credentials.")
    origin = "{}://{}".format(*urlsplit(url))

    def with_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    try:
        reply = requests.get(
            f"{origin}/stats",
            auth=with_token,
            timeout=30,
            allow_redirects=False,
            verify=str(authority) if authority else True,
        )
    except requests.exceptions.SSLError as error:
        advice = "If the server has a certificate of your own making, name its issuer with --ca."
        raise Refused(f"Cannot trust {origin}: {error}.", advice) from error
    except requests.RequestException as error:
        advice = "Check the address, and that `farm cache serve` runs there."
        raise InfrastructureError(f"Nothing answers at {origin}.", advice) from error
    if reply.status_code in (401, 403):
        raise Refused(f"{origin} does not accept the token.", "Give one that the server was started with.")
    with suppress(ValueError):
        stats = reply.json()
        if isinstance(stats, dict) and "max_size" in stats and all(type(n) is int for n in stats.values()):
            return stats
    raise InfrastructureError(
        f"{origin} answered with status {reply.status_code} and no figures.",
        "Only `farm cache serve` gives them; check the address.",
    )
