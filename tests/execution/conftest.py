import pytest


@pytest.fixture
def farm(fake_farm):
    return fake_farm
