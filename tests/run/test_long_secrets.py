"""What only the kernel finds too long is still the build's fault."""

import pytest

from tests.rigs.tiny import script

pytestmark = pytest.mark.real


def test_a_secret_that_the_kernel_refuses_is_not_tried_again(farm):
    # No process could be started with it, so it is set inside the command's own.
    secret = "import os; os.environ['TOKEN'] = 'sesame' * 25_000"
    script(farm, rest="secrets = 'TOKEN'")
    ended = farm.submit(altered_by=secret, expect=1)
    assert (ended.cell["status"], ended.cell["attempts"]) == ("failed", 1)
    assert "The longest variable is TOKEN, with 150,000 characters" in ended.cell["reason"]
    assert "sesame" not in ended.out + ended.err
