"""tests/projects/tensorflow, posing as any release."""

import shutil

from tests.rigs.files import write_files
from tests.rigs.programs import ROOT


def pose_as(farm, version, bazelversion="7.x"):
    farm.use("tensorflow")
    stand_ins = ROOT / "examples/bazel-cuda/third_party"
    shutil.copytree(stand_ins, farm.project / "third_party", dirs_exist_ok=True)
    write_files(farm.project, version_header(version))
    if bazelversion:
        farm.write(".bazelversion", bazelversion)
    return farm


def version_header(version):
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    return {"tensorflow/core/public/version.h": "".join(f"#define TF_{a}_VERSION {b}\n" for a, b in parts)}
