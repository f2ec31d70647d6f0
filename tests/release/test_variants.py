"""Variants that would share an index."""

import re

import pytest

from tests.release.projects import NO_BINARY, tiny

SIMD = 'simd = ["avx2", "avx512"]'
TAG_BY_SIMD = "--tag $(when $FARM_SIMD avx2 echo py3-none-any)"
TAG_BY_SIMD += "$(when $FARM_SIMD avx512 echo cp312-abi3-linux_x86_64)"


@pytest.fixture
def farm(fake_farm):
    return fake_farm


def variants(farm, options="", **settings):
    return tiny(farm, options, NO_BINARY, **settings)


def publish(farm, to, *options, run="latest", expect=0):
    return farm("publish", run, "--to", to, "--allow-untested", "--json", *options, expect=expect)


def remedy(text):
    return re.search(r"with ((?:--index-by \w+ ?)+)", text)[1].split()


def wheels(index):
    return sorted((path.relative_to(index).parts[0], path.name) for path in index.rglob("*.whl"))


def test_local_versions_in_one_index_are_warned_of_and_the_remedy_parts_them(farm, tmp_path):
    variants(
        farm, "--text $FARM_SIMD", axes=f'{SIMD}\ninclude = [{{simd = "avx2", march = "haswell"}}]'
    ).submit()
    mixed = publish(farm, tmp_path / "one", "--local-version")
    (warning,) = mixed.json["warnings"]
    assert f"warning: {warning}" in mixed.err
    assert "tiny-1.0+cpu.avx512-cp312-cp312-linux_x86_64.whl (simd = avx512)" in warning
    assert remedy(warning) == remedy(publish(farm, tmp_path / "two", expect=1).err) == ["--index-by", "simd"]
    apart = publish(farm, tmp_path / "two", *remedy(warning), "--keep", 1).json
    assert (apart["warnings"], list(apart["indexes"])) == ([], ["cpu-avx2", "cpu-avx512"])
    assert {file["index"]: file["accelerator"] for file in apart["files"]} == {
        "cpu-avx2": "cpu",
        "cpu-avx512": "cpu",
    }
    for name, _ in wheels(tmp_path / "two"):
        (wheel,) = (tmp_path / "two" / name).rglob("*.whl")
        assert wheel.parent.name in (tmp_path / "two" / name / "simple/tiny/index.html").read_text()
    assert not any(file["new"] for file in publish(farm, tmp_path / "two", *remedy(warning)).json["files"])
    assert "Did you mean 'simd'" in publish(farm, tmp_path / "two", "--index-by", "smid", expect=2).err


def test_differing_tags_are_warned_of_also_across_publishes_and_releases(farm, tmp_path):
    variants(farm, TAG_BY_SIMD, axes=SIMD).submit()
    assert len(publish(farm, tmp_path / "both").json["warnings"]) == 1
    for index in ("same", "later"):
        assert publish(farm, tmp_path / index, "--only", "*-avx2-*").json["warnings"] == []
    (warning,) = publish(farm, tmp_path / "same", "--only", "*-avx512-*").json["warnings"]
    assert "tiny-1.0-py3-none-any.whl (simd = avx2)" in warning
    variants(farm, f"{TAG_BY_SIMD} --version 1.1", axes=SIMD)
    farm.submit("--only", "*-avx512-*")
    assert len(publish(farm, tmp_path / "later", "--only", "*-avx512-*").json["warnings"]) == 1


def test_include_values_that_no_id_shows_are_variants_too(farm, tmp_path):
    said = []
    for simd in ("avx2", "avx512"):
        variants(farm, TAG_BY_SIMD, axes=f'include = [{{simd = "{simd}"}}]').submit()
        said += publish(farm, tmp_path / "one").json["warnings"]
        assert publish(farm, tmp_path / "two", "--index-by", "simd").json["warnings"] == []
    assert list(map(remedy, said)) == [["--index-by", "simd"]]
    assert [name for name, _ in wheels(tmp_path / "two")] == ["cpu-avx2", "cpu-avx512"]


def test_wheels_that_no_machine_can_confuse_raise_no_warning(farm, tmp_path):
    include = 'include = [{python = "3.12", numpy = "1.26"}, {python = "3.13", numpy = "2.1"}]'
    variants(farm, axes=include, python=("3.12", "3.13")).submit()
    assert publish(farm, tmp_path / "index").json["warnings"] == []
    assert publish(farm, tmp_path / "index", "--local-version").json["warnings"] == []
    assert len(wheels(tmp_path / "index")) == 4
