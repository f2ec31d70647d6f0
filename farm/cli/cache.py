"""`farm cache`: a cache server that a team shares, and its figures."""

import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from farm import diagnostics
from farm.cache.disk import Disk
from farm.cli.arguments import size_of
from farm.cli.output import AsJson, print_json, print_table
from farm.errors import InfrastructureError, InputError, Refused
from farm.home import farm_home
from farm.report.text import size
from farm.text import is_plain_url, printable, read_text

app = typer.Typer()

WRITE_TOKEN = "FARM_CACHE_TOKEN"
READ_TOKEN = "FARM_CACHE_READ_TOKEN"
Folder = Annotated[
    Path | None, typer.Option("--dir", file_okay=False, help="The cache's folder. [default: FARM_HOME/cache]")
]


@app.command()
def serve(
    folder: Folder = None,
    address: Annotated[str, typer.Option(help="Where to listen; 0.0.0.0 for everywhere.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    max_size: Annotated[str, typer.Option(help="Past this, the least recently used entries go.")] = "50G",
    token_file: Annotated[
        Path | None, typer.Option(help=f"Tokens that may read and write, one a line. Or set {WRITE_TOKEN}.")
    ] = None,
    read_token_file: Annotated[
        Path | None, typer.Option(help=f"Tokens that may only read, one a line. Or set {READ_TOKEN}.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's PEM key.")] = None,
) -> None:
    """Serve Bazel's HTTP cache protocol until stopped."""
    from farm.cache.server import Tls, embedded

    cap = size_of("--max-size", max_size)
    writers = _tokens(WRITE_TOKEN, token_file, "--token-file")
    readers = _tokens(READ_TOKEN, read_token_file, "--read-token-file")
    if not writers and not readers:
        raise InputError("The cache needs a token.", f"Set {WRITE_TOKEN} to a long random text.")
    if (tls_cert is None) != (tls_key is None):
        raise InputError("TLS needs a certificate and a key.", "Give both --tls-cert and --tls-key.")
    tls = Tls(tls_cert, tls_key) if tls_cert and tls_key else None
    folder = folder or farm_home() / "cache"
    folder.mkdir(parents=True, exist_ok=True)

    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    with embedded(
        folder, max_size=cap, write_tokens=writers, read_tokens=readers, address=address, port=port, tls=tls
    ) as chosen:
        Disk(folder, cap).trim()
        host = f"[{address}]" if ":" in address else address
        url = f"{'https' if tls else 'http'}://{host}:{chosen}"
        typer.echo(f"Serving {folder} at {url}, up to {size(cap)}.", err=True)
        while not stops:
            time.sleep(0.2)


@app.command()
def stats(
    url: Annotated[str | None, typer.Option(help="Ask a running server, which also counts hits.")] = None,
    folder: Folder = None,
    token_file: Annotated[
        Path | None, typer.Option(help=f"The token for --url. Or set {READ_TOKEN} or {WRITE_TOKEN}.")
    ] = None,
    ca: Annotated[
        Path | None, typer.Option(exists=True, help="The PEM certificate of the server's issuer.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how much a cache holds."""
    if url is None:
        if folder and not folder.exists():
            raise InputError(f"There is no folder {folder}.", "Correct --dir.")
        folder = folder or farm_home() / "cache"
        where, figures = {"folder": str(folder)}, asdict(Disk(folder, max_size=0).usage())
    else:
        if folder:
            raise InputError("--url and --dir name two caches.", "Give one of them.")
        tokens = _tokens(READ_TOKEN, token_file, "--token-file") or _tokens(WRITE_TOKEN, None, "")
        if not tokens:
            raise InputError("The server needs a token.", f"Set {WRITE_TOKEN}, or give --token-file.")
        where, figures = {"url": url}, _server_stats(url, tokens[0], ca)
    if as_json:
        print_json({**where, **figures})
        return
    rows = [
        (printable(name).replace("_", " "), size(value) if name.endswith("size") else str(value))
        for name, value in figures.items()
    ]
    print_table(next(iter(where.items())), rows)


def _tokens(variable: str, file: Path | None, flag: str) -> list[str]:
    """The file's tokens, or else the variable's. Errors repeat nothing that might be a token."""
    source, text = variable, os.environ.get(variable, "")
    if file:
        source = f"The file given as {flag}"
        try:
            text = read_text(file, "replace")
        except OSError as error:
            raise InputError(f"{source} cannot be read: {error.strerror}.", "Correct its path.") from None
    lines = [line.strip() for line in text.splitlines()]
    tokens = [line for line in lines if line and not (file and line.startswith("#"))]
    if (file and not tokens) or not all(re.fullmatch(r"[!-~]+", token) for token in tokens):
        raise InputError(f"{source} does not hold tokens.", "Write one a line, in ASCII and without spaces.")
    diagnostics.hide(*tokens)
    return tokens


def _server_stats(url: str, token: str, authority: Path | None = None) -> dict[str, int]:
    """`url` may carry a prefix, as it does in a client's settings."""
    import requests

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
