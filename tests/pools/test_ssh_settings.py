"""Mistakes in an `ssh` pool's table and in `~/.ssh/config`."""

import pytest

from farm.config.settings import load_settings
from farm.errors import InputError
from farm.pools import open_pools
from farm.pools.ssh.address import Resolver


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("hosts = []", "Name at least one host"),
        ('hosts = ["a", "a"]', "listed twice"),
        ('hosts = ["a; true"]', "is not a host"),
        ('hosts = ["a:70000"]', "is not a host"),
        ('hosts = "a"\nregistry = "https://registry.invalid/a"', "no tag"),
        ('hosts = "a"\nkey_file = "absent"', "There is no file"),
    ],
)
def test_bad_settings_name_the_key(tmp_path, settings, problem):
    (tmp_path / "config.toml").write_text(f'[pools.rack]\nkind = "ssh"\nssh_config = "empty"\n{settings}')
    (tmp_path / "empty").touch()
    with pytest.raises(InputError, match=problem) as caught:
        open_pools(load_settings(tmp_path / "config.toml"), "run", tmp_path)["rack"].check()
    assert f"pools.rack.{settings.splitlines()[-1].split()[0]}" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Port many", "not a port"),
        ("ProxyJump a", "ProxyJump leads in a circle"),
        ("Include config", "Include leads in a circle"),
        ("Unfinished", "Unparsable"),
    ],
)
def test_a_broken_ssh_config_is_named(tmp_path, monkeypatch, text, problem):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (config := tmp_path / ".ssh/config").write_text(text)
    with pytest.raises(InputError, match=f"config, for a: .*{problem}"):
        Resolver(config, None, None).address("a")


def test_a_path_in_nobodys_home_is_only_a_missing_file(tmp_path):
    keys = ("Include", "IdentityFile", "UserKnownHostsFile")
    (config := tmp_path / "config").write_text("".join(f"{key} ~nobody-of-this-name/x\n" for key in keys))
    address = Resolver(config, None, None).address("a")
    assert not any(file.exists() for file in (*address.identities, address.known_hosts[0]))
