"""A disk that really fills up."""

from tests.rigs.programs import program


def on_a_small_disk(folder, argv, megabytes=1):
    """A command for which alone `folder` is a file system of that size."""
    folder.mkdir(parents=True, exist_ok=True)
    script = f'mount -t tmpfs -o size={megabytes}m small "$0" && exec "$@"'
    return [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, folder, *argv]
