"""Stored images have no tag. Each must open as its kind, with the identity that it always had."""

import json

import pytest
from pydantic import TypeAdapter, ValidationError

from farm.files import sha256_of_data
from farm.model.image import CondaImage, HostImage, Image, OciImage, WindowsImage

IMAGE = TypeAdapter(Image)
SHARED = {"platform": "linux_x86_64", "pythons": {"3.12": "/python"}}
# A plan of 0.1 or 0.2 has all of these for every image.
EMPTY = {"assembly": 0, "oci": None, "base": None, "root": None, "cuda": None}
EMPTY |= {name: [] for name in ("layers", "downloads", "cuda_packages", "python_packages")}
KINDS = {
    CondaImage: {"assembly": 2, "layers": [{"prefix": "/opt/a", "packages": ["p"]}]},
    OciImage: {"oci": "debian@sha256:0"},
    WindowsImage: {"assembly": 1, "base": "core", "downloads": [{"name": "n", "url": "u", "sha256": "0"}]},
    HostImage: {"root": "/var/tmp/farm"},
}


@pytest.mark.parametrize("empty", [{}, EMPTY], ids=["lock", "old plan"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_opens_with_its_identity(kind, empty):
    image = IMAGE.validate_json(json.dumps({"name": "a", "definition": "", **SHARED, **empty, **KINDS[kind]}))
    assert (type(image), image.identity) == (kind, sha256_of_data(SHARED | KINDS[kind]))
    assert IMAGE.validate_json(IMAGE.dump_json(image)).model_dump() == image.model_dump()
    assert image.changed(name="b").identity == image.identity != image.changed(cuda="12.9").identity


@pytest.mark.parametrize(
    ("fields", "said"), [({}, "has no layers, oci"), (KINDS[CondaImage] | KINDS[OciImage], "Extra inputs")]
)
def test_an_image_is_of_exactly_one_kind(fields, said):
    with pytest.raises(ValidationError, match=said):
        IMAGE.validate_python({"name": "a", "definition": "", **SHARED, **fields})
