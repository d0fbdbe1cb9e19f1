#!/bin/sh
# Process 1 of a node. When it dies, the node's processes and mounts go with it.
# It starts in the folder that holds its configuration. Arguments: name, addresses, kubeconfig.
set -eu
[ $$ = 1 ]

echo "$1" >/proc/sys/kernel/hostname
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t bpf -o mode=700 bpf /sys/fs/bpf
for folder in /run /var/lib /var/log; do
    mount -t tmpfs -o mode=755 node "$folder"
done

# kubelet wants these settings of the whole machine. It gets plain files that already hold them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"/run/${key##*/}"
    mount --bind "/run/${key##*/}" "/proc/sys/$key"
done
mount --make-rshared /

containerd --config containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $!
    sleep 0.05
done
kubelet --config kubelet.yaml --node-ip "$2" --kubeconfig "$3" &
wait $!
