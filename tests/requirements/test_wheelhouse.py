from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.errors import InputError
from farm.inputs.requirements.wheelhouse import fetch
from tests.rigs.files import sha256


@pytest.fixture
def get(server):
    return lambda *pins: fetch(pins, index=server.index)


def test_each_wheel_is_downloaded_once_however_many_ask(get, wheel, server, tmp_path):
    pins = [wheel("My_Tool-1.0+cpu-py3-none-any.whl"), wheel("base-1.0-1-py3-none-any.whl")]
    with ThreadPoolExecutor(4) as pool:
        (files,) = set(pool.map(lambda _: tuple(get(*pins)), range(4)))
    assert [f"{file.name} {sha256(file.read_bytes())}" for file in files] == pins
    assert {file.parents[1] for file in files} == {tmp_path / "images/wheels"}
    assert len([path for path in server.requests if path.endswith(".whl")]) == 2
    server.requests.clear()
    assert get(*pins) == list(files)
    assert not server.requests


def test_a_replaced_or_removed_wheel_is_refused(get, wheel, server, tmp_path):
    pin = wheel("tool-1.0-py3-none-any.whl")
    server.pages["/files/tool-1.0-py3-none-any.whl"] = b"replaced"
    with pytest.raises(InputError, match="has the sha256"):
        get(pin)
    with pytest.raises(InputError, match=r"does not have tool-2\.0"):
        get(pin.replace("1.0", "2.0"))
    assert not list(tmp_path.rglob("*.whl"))


@pytest.mark.parametrize(
    "pin",
    [
        "../a-1-py3-none-any.whl {}",
        "/a-1-py3-none-any.whl {}",
        "a-1-py3-none-..\\any.whl {}",
        "C:a-1-py3-none-any.whl {}",
        "a-1.tar.gz {}",
        "a-1-py3-none-any.whl ../{}",
        "a-1-py3-none-any.whl",
    ],
)
def test_a_pin_is_checked_before_it_becomes_a_path(get, tmp_path, pin):
    with pytest.raises(InputError, match="not a wheel's file name and its sha256"):
        get(pin.format(sha256(b"")))
    assert not list(tmp_path.iterdir())


def test_a_damaged_wheel_is_downloaded_again(get, wheel):
    pin = wheel("tool-1.0-py3-none-any.whl")
    (file,) = get(pin)
    file.write_bytes(file.read_bytes()[::-1])
    assert get(pin) == [file]
    assert f"{file.name} {sha256(file.read_bytes())}" == pin
