# The tests would fetch these too, but each when it first needs one.
rig_images() {
  for image in linux linux-cu129; do
    in_lane python .venv/bin/python -m farm images build "$image"
  done
}
