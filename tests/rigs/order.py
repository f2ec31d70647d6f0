"""The order in which workers take the tests, and which tests one worker takes together."""

import pytest

from tests.rigs.tiers import is_default

# The longest come first, so that no worker is left alone with one at the end. Terraform and Wine need no
# image, and keep the cores busy while the images are fetched.
_LONGEST = ("run/test_example.py", "terraform/", "windows/", "kubernetes/", "cloud/", "pools/", "tensorflow/")


def _group_of(item):
    """Tests that share a fixture stay together, since each worker would make it again. Others go singly."""
    scopes = {definitions[-1].scope for definitions in item._fixtureinfo.name2fixturedefs.values()}
    folder = item.path.parent.name
    if "package" in scopes:
        return folder
    if "example_disk" in item.fixturenames:
        return "example_disk"
    # All workers share the example, but those that came too early would stand idle until it is built.
    if "module" in scopes or "example" in item.fixturenames:
        return f"{folder}.{item.path.stem}"
    return None


def arrange(items):
    """Groups, then single tests, and at the end the default tier, whose tests are short."""

    def rank(item):
        path = f"{item.path.parent.name}/{item.path.name}"
        place = next((n for n, start in enumerate(_LONGEST) if path.startswith(start)), len(_LONGEST))
        return is_default(item), not _group_of(item), place

    for item in items:
        if group := _group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=rank)
