rig_cache() { debian ccache gcc libc6-dev openssl; }
