"""Links, host keys, logins and `~/.ssh/config`, against a real sshd on loopback."""

import logging
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from socketserver import TCPServer

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from farm.errors import InfrastructureError, Refused
from farm.pools.ssh.address import Address, Resolver
from farm.pools.ssh.link import Link
from tests.rigs.programs import program
from tests.rigs.servers import free_port, in_a_thread, is_listening
from tests.rigs.sshd import KeyPair, sshd
from tests.rigs.waiting import wait_until

pytestmark = pytest.mark.real

KEY = KeyPair.new()
OTHER_KINDS = [
    KeyPair.of(rsa.generate_private_key(65537, 2048)),
    KeyPair.of(ec.generate_private_key(ec.SECP256R1())),
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    settings = "".join(f"HostKey {key.write(folder / f'key{n}')}\n" for n, key in enumerate(OTHER_KINDS))
    with sshd(folder, [key.public for key in (KEY, *OTHER_KINDS)], settings) as running:
        yield running


def address_of(server, pair=KEY, **changes):
    key = pair.write(Path.home() / "login")
    return replace(Address("127.0.0.1", server.port, server.user, key, [server.host_key.public]), **changes)


def greets(address):
    with closing(Link(address)) as link:
        return link.run("echo hello")[:2] == (0, b"hello\n")


def resolved(home, host, text):
    (home / "config").write_text(text)
    return Resolver(home / "config", None, None).address(host)


def test_commands_print_any_amount_and_have_no_input(server, tmp_path):
    data = Random(0).randbytes(20 << 20)
    (tmp_path / "data").write_bytes(data)
    with closing(Link(address_of(server))) as link:
        command = f"cat - {tmp_path}/data; head -c 20000000 /dev/zero >&2; exit 3"
        assert link.run(command) == (3, data, bytes(20_000_000))
        with link.sftp() as sftp, sftp.open(str(tmp_path / "file"), "wb") as file:
            file.write(b"by sftp")
        assert link.run(f"cat {tmp_path}/file") == (0, b"by sftp", b"")


@pytest.mark.parametrize(("allowed", "count"), [(10, 12), (2, 5)])
def test_more_commands_than_a_connection_allows(tmp_path, allowed, count):
    (met := tmp_path / "met").mkdir()
    meet = f"touch {met}/$$; until [ $(ls {met} | wc -l) = {count} ]; do sleep 0.05; done"
    with (
        sshd(tmp_path, [KEY.public], f"MaxSessions {allowed}") as server,
        ThreadPoolExecutor(count) as threads,
        closing(Link(address_of(server))) as link,
    ):
        assert {code for code, _, _ in threads.map(link.run, [meet] * count, timeout=120)} == {0}


def test_a_reverse_port_is_the_same_after_a_cut_and_for_the_next_controller(server):
    def leads_home(port):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 10) as far:
            return far.recv(4) == b"home"

    with in_a_thread(TCPServer(("127.0.0.1", 0), lambda near, *_: near.sendall(b"home"))) as listener:
        own = listener.server_address[1]
        with closing(Link(address_of(server))) as link:
            port = link.reverse(own)
            assert leads_home(port)
            with pytest.raises(InfrastructureError, match="cut off"):
                link.run("kill -9 $PPID")
            wait_until(lambda: leads_home(port), "the port is back")
        wait_until(lambda: not is_listening(port), "the port is given up")
        with closing(Link(address_of(server))) as link:
            assert link.reverse(own) == port


def test_a_host_that_forwards_no_ports_says_so(tmp_path):
    with (
        sshd(tmp_path, [KEY.public], "AllowTcpForwarding no") as server,
        closing(Link(address_of(server))) as link,
        pytest.raises(Refused, match="AllowTcpForwarding"),
    ):
        link.reverse(free_port())


def test_a_host_that_is_down_is_no_refusal(server):
    with pytest.raises(InfrastructureError, match="Could not connect") as caught:
        greets(address_of(server, port=free_port()))
    assert not isinstance(caught.value, Refused)


@pytest.mark.parametrize(
    ("lines", "refusal"),
    [
        ("# note\nrubbish\n|1|x|y a b\nother,{name} {key} comment", None),
        ("[127.0.0.?]:* {key}", None),
        ("{name} {stranger}\n{name} {key}", None),
        ("{name} {rsa}", None),
        ("", "is not known"),
        ("127.0.0.1 {key}", "is not known"),
        ("*,!{name} {key}", "is not known"),
        ("@cert-authority * {key}", "is not known"),
        ("{name} {stranger}", "has changed"),
        ("{name} {key}\n@revoked * {key}", "is revoked"),
    ],
)
def test_known_hosts(server, home, lines, refusal):
    keys = {"key": server.host_key.public, "stranger": KEY.public, "rsa": OTHER_KINDS[0].public}
    (home / "known_hosts").write_text(lines.format(name=f"[127.0.0.1]:{server.port}", **keys))
    address = address_of(server, host_keys=[], known_hosts=[home / "known_hosts"])
    if refusal:
        with pytest.raises(Refused, match=refusal):
            greets(address)
    else:
        assert greets(address)


@pytest.mark.parametrize("key", OTHER_KINDS, ids=["rsa", "ecdsa"])
def test_other_kinds_of_key(server, home, key):
    assert greets(address_of(server, key=key.write(home / "key")))


def test_refused_logins_say_why(server, home):
    with pytest.raises(Refused, match="refused the login"):
        greets(address_of(server, KeyPair.new()))
    many = [KeyPair.new().write(home / f"key{n}") for n in range(8)]
    with pytest.raises(Refused, match="refused the login"):
        greets(address_of(server, key=None, identities=many))
    with pytest.raises(Refused, match="not a private key"):
        greets(address_of(server, key=home / "key0.pub"))


def test_a_key_with_a_passphrase_comes_from_the_agent(server, home, monkeypatch):
    file = KEY.write(home / "key")
    with ExitStack() as cleanup:
        argv = [program("ssh-agent"), "-D", "-a", "agent"]
        agent = cleanup.enter_context(subprocess.Popen(argv, cwd=home, stdout=subprocess.DEVNULL))
        cleanup.callback(agent.terminate)
        wait_until((home / "agent").exists, "the agent listens")
        monkeypatch.chdir(home)
        subprocess.run(
            [program("ssh-add"), "-q", file], env=os.environ | {"SSH_AUTH_SOCK": "agent"}, check=True
        )
        subprocess.run([program("ssh-keygen"), "-qp", "-a1", "-N", "passphrase", "-f", file], check=True)
        with pytest.raises(Refused, match="has a passphrase"):
            greets(address_of(server, key=file))
        monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
        assert greets(address_of(server, key=file))
        assert greets(address_of(server, key=None))
        with pytest.raises(Refused, match="none to offer"):
            greets(address_of(server, key=None, identities_only=True))


def test_ssh_config_with_an_include_and_hashed_hosts(server, home):
    KEY.write(home / "rack key")
    (home / "rack_hosts").write_text(server.known_hosts_line)
    subprocess.run([program("ssh-keygen"), "-Hf", home / "rack_hosts"], check=True, capture_output=True)
    assert "127.0.0.1" not in (home / "rack_hosts").read_text()
    (home / "rack.conf").write_text(
        f"Host build?\n HostName 127.0.0.1\n Port {server.port}\n User {server.user}\n"
        ' IdentityFile "~/.ssh/rack key"\n UserKnownHostsFile ~/.ssh/absent ~/.ssh/rack_hosts\n'
    )
    text = "Include *.conf\nCompression yes\nHost *\n User nobody\n"
    assert greets(resolved(home, "build1", text))
    other = resolved(home, "ci@elsewhere:2200", text)
    assert (other.user, other.host, other.port, other.compress) == ("ci", "elsewhere", 2200, True)


def test_jump_hosts_have_their_keys_checked_too(server, home):
    KEY.write(home / "id_ed25519")
    with sshd(home, [KEY.public]) as jump:
        text = f"Host far\n ProxyJump near,near\n Port {server.port}\nHost near\n Port {jump.port}\n"
        address = resolved(home, "far", text + "Host *\n HostName 127.0.0.1\n")
        (home / "known_hosts").write_text(server.known_hosts_line)
        with pytest.raises(Refused, match=f":{jump.port} is not known"):
            greets(address)
        (home / "known_hosts").write_text(server.known_hosts_line + jump.known_hosts_line)
        assert greets(address)
        assert jump.log.read_text().count("Accepted publickey") == 2


def test_proxy_command(server, home):
    KEY.write(home / "id_ed25519")
    (home / "known_hosts").write_text(server.known_hosts_line)
    options = f"-F none -i {home}/id_ed25519 -o UserKnownHostsFile={home}/known_hosts -o BatchMode=yes"
    host = f"127.0.0.1:{server.port}"
    before = server.log.read_text().count("Accepted publickey")
    assert greets(resolved(home, host, f"ProxyCommand {program('ssh')} {options} -p %p -W %h:%p %h"))
    assert server.log.read_text().count("Accepted publickey") == before + 2
    with pytest.raises(InfrastructureError, match="Could not connect"):
        greets(resolved(home, host, f"ProxyCommand {sys.executable} -c pass"))


def test_each_connection_is_logged_with_its_outcome(server, caplog):
    caplog.set_level(logging.DEBUG, "farm")
    address = address_of(server)
    assert greets(address)
    with pytest.raises(Refused):
        greets(address_of(server, KeyPair.new()))
    outcomes = [
        re.fullmatch(rf"SSH connect {address}: (\w+) in [\d.]+ s", line)[1] for line in caplog.messages
    ]
    assert outcomes == ["ok", "Refused"]
