rig_powershell() { conda_forge powershell powershell; }

# Windows programs, which the tests run under Wine.
windows_packages() {
  local folder=.rigs/windows/$1
  shift
  [ -d "$folder/conda-meta" ] || micromamba create -q -y -p "$PWD/$folder" --platform win-64 -c conda-forge "$@"
}

rig_windows() {
  debian wine wine64 openssh-server
  rig_powershell
  windows_packages py312 python=3.12
  windows_packages py313 python=3.13
  # These hold only pip, and Windows could not tell them from Lib.
  rm -rf .rigs/windows/py31[23]/lib
  windows_packages gcc m2w64-gcc
  # What farm itself needs on Windows.
  scripts/farm --help >/dev/null
  .venv/bin/uv pip install -q --system-certs --only-binary :all: --target .rigs/windows/libraries \
    --python-platform windows --python-version 3.12 -r requirements/run.txt
}
