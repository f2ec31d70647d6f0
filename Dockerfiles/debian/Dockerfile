# The least that a Debian-like image needs to build wheels with its own Python and compiler.
# The wheels may need this system's glibc: 2.36 on Debian 12.
FROM debian:12-slim

RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      ccache g++ git make patchelf python3 python3-dev python3-venv \
 && rm -rf /var/lib/apt/lists/*

# In an environment of its own, auditwheel stays out of the builds' way.
RUN python3 -m venv /opt/auditwheel \
 && /opt/auditwheel/bin/pip install --no-cache-dir auditwheel==6.6.0 \
 && ln -s /opt/auditwheel/bin/auditwheel /usr/local/bin/
