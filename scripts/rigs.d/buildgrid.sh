# BuildGrid, a real gRPC cache, in an environment of its own so that its pins do not meet ours.
rig_buildgrid() { in_lane python install_buildgrid; }

install_buildgrid() {
  [ -x .rigs/buildgrid/bin/bgd ] && return
  python3 -m venv --without-pip .rigs/buildgrid/environment
  .venv/bin/uv pip install -q --system-certs --python .rigs/buildgrid/environment buildgrid==0.4.4
  # Only bgd is linked, so that tests which look for a Python do not find this one.
  mkdir -p .rigs/buildgrid/bin
  ln -sf ../environment/bin/bgd .rigs/buildgrid/bin/bgd
}
