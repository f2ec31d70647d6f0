# The stand-in machines also run the dockerd that the machine already has.
rig_ssh() { debian openssh-server openssh-client iproute2 util-linux; }
