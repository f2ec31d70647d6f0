rig_registry() { debian docker-registry; }
