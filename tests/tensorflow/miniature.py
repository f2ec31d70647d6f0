"""tests/projects/tensorflow, posing as any release."""

import shutil

from tests.rigs.programs import ROOT


def pose_as(farm, version, bazelversion="7.x"):
    farm.use("tensorflow")
    stand_ins = ROOT / "examples/bazel-cuda/third_party"
    shutil.copytree(stand_ins, farm.project / "third_party", dirs_exist_ok=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    farm.write("tensorflow/core/public/version.h", "".join(f"#define TF_{a}_VERSION {b}\n" for a, b in parts))
    if bazelversion:
        farm.write(".bazelversion", bazelversion)
    return farm
