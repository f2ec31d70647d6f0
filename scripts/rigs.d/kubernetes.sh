rig_kubernetes() {
  debian containernetworking-plugins iproute2 gcc libc6-dev openssl docker-registry
  # Installing or upgrading containerd would restart the one that a Docker engine depends on.
  command -v containerd >/dev/null || debian containerd
  conda_forge kubernetes kubernetes-server=1.34 kubernetes-client=1.34 etcd
}
