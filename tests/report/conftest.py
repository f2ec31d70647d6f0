import pytest

from tests.report.browser import chromium


@pytest.fixture(scope="module")
def browser(tmp_path_factory, real):
    with chromium(tmp_path_factory.mktemp("chromium")) as started:
        yield started
