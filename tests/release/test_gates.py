import random

import pytest

from tests.release.projects import WHEEL, tiny
from tests.rigs.tiny import IMPORT


def test_a_size_limit_holds_for_new_and_reused_wheels_and_is_in_no_key(fake_farm):
    farm = fake_farm
    (farm.project / "blob").write_bytes(random.Random(0).randbytes(4500))

    def limited(limit, expect):
        gates = f'{IMPORT}[gates]\nmax_size = "{limit}"'
        return tiny(farm, "--add blob", gates).submit(expect=expect).cell

    built = limited("4K", 1)
    assert built["reason"].startswith(f"gates.max_size: {WHEEL} has 5,")
    assert (built["status"], built["wheels"], built["tests"]) == ("failed", [], None)
    allowed = limited("1.3M", 0)
    assert (allowed["reused"], allowed["wheels"]) == (True, built["held_wheels"])
    farm("publish", "latest", "--to", "../index")
    refused = limited("4K", 1)
    assert (refused["reused"], refused["reason"], refused["tests"]) == (True, built["reason"], "passed")


@pytest.mark.real
def test_the_manylinux_level_goes_by_the_tag_and_by_the_symbols(farm):
    farm.write("new.c", "#include <sys/random.h>\nint f(char *c) { return getrandom(c, 1, 0); }\n")
    options, compile_it = (
        "--tag cp312-cp312-manylinux2014_x86_64 --add new.so",
        "gcc -shared -fPIC -o new.so new.c",
    )

    def reason(level, expect):
        gates = f'repair = false\n[gates]\nmanylinux = "{level}"'
        return tiny(farm, options, gates, before=compile_it).submit(expect=expect).cell["reason"]

    assert reason("2_12", 1).endswith("has no tag for manylinux_2_12 or older")
    assert reason("2_17", 1) == "gates.manylinux: new.so needs glibc 2.25"
    assert reason("2_28", 0) is None


@pytest.mark.parametrize("line", ['manylinux = "2014"', 'cuda_architectures = ["9.0"]', "max_size = 100"])
def test_a_wrong_gate_is_refused_by_name(farm, line):
    assert f"gates.{line.split()[0]}" in tiny(farm, rest=f"[gates]\n{line}")("plan", expect=2).err
