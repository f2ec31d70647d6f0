# A cluster of one node. cluster.py runs this as the first process of new namespaces, in the cluster's folder.
# It ends, and all else with it, when its standard input closes.
set -eu
here=$PWD

# The kubelet and containerd have fixed paths, which this machine's own containerd uses too.
mount -t tmpfs none /run
mount -t tmpfs none /var/lib
mount -t tmpfs none /var/log
mount --make-rshared /
# The kubelet would otherwise change these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  stand_in=/run/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$stand_in"
  [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
# The node claims eight cores on any machine, so that the same pods fit everywhere.
mount -t tmpfs none /sys/devices/system/cpu
[ ! -d /sys/devices/system/node ] || mount -t tmpfs none /sys/devices/system/node
echo 0-7 >/sys/devices/system/cpu/online
for core in {0..7}; do
  topology=/sys/devices/system/cpu/cpu$core/topology
  mkdir -p "$topology"
  echo "$core" >"$topology/core_id"
  echo 0 >"$topology/physical_package_id"
done
hostname node
ip link set lo up
ip address add 10.99.0.1/32 dev lo

serve() { "$@" >"$1.log" 2>&1 </dev/null & }

serve etcd --data-dir /run/etcd --unsafe-no-fsync --log-level warn
serve containerd --config containerd.toml
serve kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.99.0.1 \
  --tls-cert-file server.crt --tls-private-key-file server.key --token-auth-file tokens.csv \
  --authorization-mode RBAC --service-cluster-ip-range 10.99.1.0/24 --service-account-issuer https://cluster \
  --service-account-key-file server.key --service-account-signing-key-file server.key \
  --kubelet-preferred-address-types InternalIP
echo ready

until kubectl --kubeconfig inside.json get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
serve kube-controller-manager --kubeconfig inside.json --leader-elect=false --secure-port 0 \
  --controllers job,garbagecollector,serviceaccount,ttl-after-finished,resourcequota,nodelifecycle \
  --flex-volume-plugin-dir /run/plugins
serve kube-scheduler --kubeconfig inside.json --leader-elect=false --secure-port 0
serve kubelet --kubeconfig inside.json --config kubelet.json --root-dir "$here/kubelet" --node-ip 10.99.0.1
read -r _ || true
