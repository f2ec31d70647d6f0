rig_chromium() { debian chromium-headless-shell fonts-dejavu-core; }
