#!/bin/busybox sh
# shellcheck shell=dash
# The VM's first process. The kernel's command line passes it the modules to load.
set -eu
trap '/bin/busybox reboot -f' EXIT

# Applets come last on PATH: the lab needs the real ip.
export PATH=/bin:/applets
busybox mkdir -p /applets /dev /proc /sys /tmp /run
/bin/busybox --install -s /applets
mount -t devtmpfs dev /dev
mkdir -p /dev/shm
mount -t proc proc /proc
mount -t sysfs sys /sys
modprobe -a "$@"

echo "Linux $(uname -r)"
/run-tests
