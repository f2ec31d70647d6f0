"""A stand-in for another machine: namespaces with a real sshd and a Docker engine of their own.

It is joined to this machine by a veth pair, and has no other route. It needs root.

    with StandIn(folder, [key.public], disk=tiny_disk) as machine:
        ...  # ssh machine.user@machine.address, whose key is machine.host_key.public
"""

import os
import re
import secrets
import shlex
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from farm.files import remove_tree
from farm.images.oci.delivery import ensure_image
from tests.rigs.namespaces import address_pair, first_process, ip, need_root
from tests.rigs.programs import program
from tests.rigs.registry import registry_config
from tests.rigs.servers import is_listening
from tests.rigs.sshd import KeyPair, configure
from tests.rigs.tiny import tiny_image
from tests.rigs.waiting import wait_until

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAC = "02:00:00:00:00:02"
_SETUP = """
hostname {name}
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/sshd /run/machine /var/lib/docker /etc/docker
mount --bind {folder} /run/machine
mount --bind /run/machine/docker /var/lib/docker
mount -t tmpfs none /etc/docker
for file in passwd group shadow; do mount --bind /run/machine/$file /etc/$file; done
ip link set lo up
echo ready
read -r _ || true
"""


class StandIn:
    def __init__(self, folder, authorized_keys=(), *, user="farm", disk=None, engine=True, settings=""):
        """`disk` is what `save_disk` made.

        The address is known at once, and nothing answers there before `start`. `settings` are sshd's.
        """
        need_root()
        self.name = f"standin{secrets.token_hex(4)}"
        self.folder, self.user = Path(folder) / self.name, user
        self.host_key = KeyPair.new()
        self.home = self.folder / "home"
        self._authorized, self._disk, self._engine, self._settings = authorized_keys, disk, engine, settings
        self._init = None
        self._controller_address, self.address = address_pair()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    @property
    def known_hosts_line(self):
        return f"{self.address} {self.host_key.public}\n"

    @property
    def alive(self):
        return self._init is not None

    @property
    def docker_host(self):
        return f"unix:///proc/{self._init.pid}/root/run/docker.sock"

    def start(self):
        """Returns when the engine and sshd answer."""
        try:
            self._write_disk()
            self._boot()
            if self._engine:
                self.start_engine()
            self.start_sshd()
        except BaseException:
            self.close()
            raise
        return self

    def run(self, command, check=True):
        """Run a shell command inside, as root, and return its output."""
        spaces = f"/proc/{self._init.pid}/ns"
        argv = [program("nsenter"), f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt"]
        argv += [f"--net={spaces}/net", f"--uts={spaces}/uts", "sh", "-c", command]
        env = {"PATH": _PATH, "HOME": "/run/machine"}
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def spawn(self, argv, log):
        """Start a server inside. It ends with the machine, and writes to the file `log` in `folder`."""
        self.run(f"setsid -f {shlex.join(map(str, argv))} >>/run/machine/{log} 2>&1")

    def client(self):
        """docker-py on the machine's engine, by no network."""
        from docker import DockerClient

        return closing(DockerClient(self.docker_host, timeout=600))

    def containers(self):
        """The names of all, running or not."""
        return self.run("docker ps --all --format '{{.Names}}'").split()

    def images(self):
        return self.run("docker images --format '{{.Repository}}:{{.Tag}}'").split()

    def logins(self):
        return (self.folder / "sshd.log").read_text().count("Accepted publickey")

    def connections_from_here(self, state="established"):
        """The SSH connections that this side takes for open, or has in another state."""
        argv = [program("ss"), "-Htn", "state", state, "dst", f"{self.address}:22"]
        return subprocess.check_output(argv).splitlines()

    def load(self, image):
        """Put a locked image into the engine."""
        with self.client() as client:
            ensure_image(client, image)

    def cut_network(self):
        """Packets vanish in both directions, and neither side is told."""
        self.run("ip address flush dev eth0")

    def outlast_a_reconnection(self):
        """Wait until the controller has given its cut connection up, and tried another in vain."""
        wait_until(lambda: not self.connections_from_here(), "the controller gives the connection up")
        trying = wait_until(lambda: self.connections_from_here("syn-sent"), "it tries to connect")
        wait_until(lambda: self.connections_from_here("syn-sent") != trying, "that fails")

    def restore_network(self):
        self.run(f"ip address add {self.address}/30 dev eth0")

    def drop_connections(self):
        """End every SSH session. sshd goes on listening."""
        holders = re.findall(r"pid=(\d+)", self.run("ss -Htnp state established sport = :22"))
        assert holders, "there is no connection to drop"
        self.run(f"kill -9 {' '.join(holders)}", check=False)

    def stop_sshd(self):
        """Connections end, and new ones are refused until `start_sshd`."""
        # The process of a connection may end by itself between the two commands.
        self.run("kill -9 $(pidof sshd)", check=False)

    def let_go(self):
        """Make /farm/downloads/go appear, for the job that runs here and all that follow."""
        folder = "/var/lib/docker/volumes/wheelfarm-downloads/_data"
        self.run(f"mkdir -p {folder}; touch {folder}/go")

    def serve_registry(self, mirror_of=None):
        """Start an image registry on the machine's loopback, and return its address there."""
        if mirror_of:
            shutil.copytree(mirror_of.folder / "docker/registry", self.folder / "docker/registry")
        (self.folder / "registry.yml").write_text(registry_config("/var/lib/docker/registry", 5000))
        self.spawn([program("docker-registry"), "serve", "/run/machine/registry.yml"], "registry.log")
        wait_until(lambda: self.run("ss -Hltn sport = :5000"), "the registry listens")
        return "127.0.0.1:5000"

    def start_engine(self, *options):
        argv = [program("dockerd"), "--iptables=false", "--bridge=none", f"--cgroup-parent=/{self.name}"]
        self.spawn([*argv, "--shutdown-timeout=1", *options], "dockerd.log")
        ask = "test -S /run/docker.sock && docker version --format '{{.Server.Version}}'"
        wait_until(lambda: self.run(ask, check=False).strip(), f"the engine in {self.folder} answers")

    def stop_engine(self):
        self.run("pid=$(cat /run/docker.pid); kill $pid; while kill -0 $pid; do sleep 0.1; done")

    def save_disk(self, folder):
        """Keep the engine's images, for the `disk` of later machines. It may be called after `kill`."""
        folder = Path(folder)
        _copy_images(self.folder / "docker", folder)
        # A later machine then has one link to make and to delete for each layer, in place of all its files.
        for files in list(folder.glob("*/*/diff")):
            files.symlink_to(files.rename(folder / f"layer-{files.parent.name}"))
        return folder

    def own_layers(self):
        """An engine can run the images of its disk as they are, but needs this to push or save them."""
        for link in self.folder.glob("docker/*/*/diff"):
            files = link.resolve()
            link.unlink()
            subprocess.run(["cp", "-al", files, link], check=True)

    def kill(self):
        """End every process at once. Open connections are reset, unless `cut_network` came first."""
        init, self._init = self._init, None
        if init:
            init.communicate()
            ip("link", "delete", self.name, check=False)

    def close(self):
        """This may be repeated. The logs stay."""
        self.kill()
        remove_tree(self.folder / "docker")
        groups = Path("/sys/fs/cgroup")
        for top in (groups / self.name, *groups.glob(f"*/{self.name}")):
            for group, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):
                    Path(group).rmdir()

    def _write_disk(self):
        for folder in (self.home, self.folder / "docker"):
            folder.mkdir(parents=True)
        if self._disk:
            _copy_images(Path(self._disk), self.folder / "docker")
        os.chown(self.home, 1000, 1000)
        users = {"root": 0, "sshd": 100} | ({} if self.user == "root" else {self.user: 1000})
        files = {
            "passwd": [f"{name}:x:{n}:{n}::/run/machine/home:/bin/bash" for name, n in users.items()],
            "shadow": [f"{name}:*:19000::::::" for name in users],
            "group": [*(f"{name}:x:{n}:" for name, n in users.items()), f"docker:x:999:{self.user}"],
        }
        for name, lines in files.items():
            (self.folder / name).write_text("\n".join(lines) + "\n")

    def _boot(self):
        setup = _SETUP.format(name=self.name, folder=shlex.quote(str(self.folder)))
        self._init = first_process(["bash", "-ec", setup], env={"PATH": _PATH})
        peer = ["peer", "name", "eth0", "address", _MAC, "netns", str(self._init.pid)]
        ip("link", "add", self.name, "type", "veth", *peer)
        ip("address", "add", f"{self._controller_address}/30", "dev", self.name)
        ip("link", "set", self.name, "up")
        # Otherwise a failed ARP request would give a cut away.
        ip("neighbour", "replace", self.address, "lladdr", _MAC, "dev", self.name, "nud", "permanent")
        self.restore_network()
        self.run("ip link set eth0 up")

    def start_sshd(self):
        argv = configure(
            self.folder, "0.0.0.0", self.host_key, self._authorized, self._settings, "/run/machine"
        )
        self.spawn(argv, "sshd.log")
        wait_until(lambda: is_listening(22, self.address), f"the sshd in {self.folder} listens")


def _copy_images(source, target):
    """Layers never change, so links will do. The engine's databases do change, and are left behind."""
    target.mkdir(parents=True, exist_ok=True)
    for driver in source.glob("image/*"):
        shutil.copytree(driver, target / "image" / driver.name)
        subprocess.run(["cp", "-al", source / driver.name, target], check=True)


def disk_with(folder, *images):
    """A disk that has those locked images, for `StandIn(disk=...)`."""
    with StandIn(folder) as machine:
        for image in images:
            machine.load(image)
        return machine.save_disk(Path(folder) / "disk")


@pytest.fixture(scope="session")
def tiny_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-disk")
    yield disk_with(folder, tiny_image())
    remove_tree(folder)
