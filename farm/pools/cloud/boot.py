"""The script that a machine runs when it starts, and what that says on the console."""

import re
import shlex

from farm.config.pools.cloud import CloudPoolTable
from farm.errors import InfrastructureError, Refused
from farm.images.locks import SHIPPED
from farm.shorten import shortened
from farm.text import printable

USER = "wheelfarm"
_SHOWN_LINES = 40


def shipped_script(name: str) -> str:
    return (SHIPPED / "vm" / name).read_text(encoding="ascii")


def boot_script(config: CloudPoolTable, cloud: str, name: str, public_key: str, deadline: int) -> str:
    values = {"machine": name, "account": USER, "key": public_key, "sandbox": config.sandbox}
    values["gpu"] = "yes" if config.gpu else "no"
    if config.is_windows:
        values |= {"cloud": cloud, "deadline": str(deadline)}
        quoted = {key: value.replace("'", "''") for key, value in values.items()}
        return "".join(f"${key} = '{value}'\n" for key, value in quoted.items()) + shipped_script("boot.ps1")
    settings = "".join(f"{key}={shlex.quote(value)}\n" for key, value in values.items())
    return f"#!/bin/bash\n{settings}{shipped_script('boot.sh')}"


def announced_key(name: str, console: str) -> str | None:
    """The host key, once the machine is ready. Only a whole line counts, since a console comes in pieces."""
    said = rf"wheelfarm: {re.escape(name)}"
    if ready := re.search(rf"{said} is ready: (ssh-ed25519 [A-Za-z0-9+/]{{68}})", console):
        return ready[1]
    if failed := re.search(rf"{said} (is unfit|failed): ([^\r\n]*)[\r\n]", console):
        text = f"{name} could not be set up: {printable(failed[2])}{excerpt(console)}"
        raise Refused(text) if failed[1] == "is unfit" else InfrastructureError(text)
    return None


def excerpt(console: str) -> str:
    lines = [line for line in printable(console).splitlines() if line.strip()][-_SHOWN_LINES:]
    if not lines:
        return " Its console is empty."
    return " The end of its console:" + "".join(f"\n  | {shortened(line, 300)}" for line in lines)
