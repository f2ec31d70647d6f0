rig_release() { debian diffoscope-minimal; }
