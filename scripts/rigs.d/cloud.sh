# cloud-init is unpacked and not installed, so that it can never run when this machine starts.
rig_cloud() {
  debian python3 python3-yaml python3-jsonschema python3-jinja2 python3-requests python3-jsonpatch \
    python3-configobj python3-netifaces python3-oauthlib python3-serial passwd
  rig_ssh
  rig_powershell
  in_lane debian unpack_cloud_init
}

unpack_cloud_init() {
  local folder=$PWD/.rigs/cloud-init
  [ -x "$folder/bin/cloud-init-schema" ] && return
  mkdir -p "$folder/bin"
  apt-get update -qq
  (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root cloud-init && dpkg-deb -x cloud-init_*.deb root)
  cat >"$folder/bin/cloud-init-schema" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")/../root
PYTHONPATH=$root/usr/lib/python3/dist-packages exec /usr/bin/python3 "$root/usr/bin/cloud-init" schema "$@"
SCRIPT
  chmod +x "$folder/bin/cloud-init-schema"
}
