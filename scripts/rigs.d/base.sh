rig_base() { debian git python3 python3-venv binutils; }
