"""A disk that really fills up."""

from tests.rigs.programs import program


def on_a_small_disk(folder, argv):
    """A command for which alone `folder` is a file system of 1 MiB."""
    folder.mkdir(exist_ok=True)
    script = 'mount -t tmpfs -o size=1m small "$0" && exec "$@"'
    return [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, folder, *argv]
