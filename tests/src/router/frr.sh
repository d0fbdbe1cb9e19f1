#!/bin/sh
# Runs FRR in new mount and PID namespaces, from the folder that has router.conf.

# FRR insists on this group, and on some folders of the system.
printf 'root:x:0:\nfrrvty:x:107:root\n' >group
mount --bind group /etc/group
mount -t tmpfs frr /run
mount -t tmpfs frr /var/tmp
mkdir /run/frr

# Without vtysh, each daemon needs a file of its own.
sed -n '/^bfd$/,/^exit$/p' router.conf >bfdd.conf
sed '/^bfd$/,/^exit$/d' router.conf >bgpd.conf
: >zebra.conf

start() {
    "$1" --user root --group root --vty_port 0 --log stdout --config_file "$PWD/$1.conf" &
    for _ in $(seq 3000); do
        [ -S "/run/frr/$1.vty" ] && return
        sleep 0.02
    done
    exit 1
}
start zebra
start bfdd
start bgpd
wait
