# The first tests would otherwise all wait for these.
rig_images() {
  for image in linux linux-cu129; do
    in_lane python .venv/bin/python -m farm images build "$image"
  done
}
