#!/bin/sh
# Process 1 of a throwaway host: this machine's files under overlays, without the checkout.
# Arguments: a scratch folder, the checkout, and the commands to run.
set -eu
[ $$ = 1 ]

cd /
for folder in etc usr var; do
    mkdir "$1/$folder" "$1/$folder.work"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" host "/$folder"
done
# With an empty /run, no package script finds this machine's systemd.
mount -t tmpfs host /run
mount -t tmpfs host "$2"
mount -t sysfs sysfs /sys
mount -t bpf bpf /sys/fs/bpf

# Does with a unit file what systemd would, but for its mounts and filters.
start_unit() {
    field() { sed -n "s/^$1=//p" "$unit"; }
    unit=$1
    user=$(field User)
    capabilities=$(field CapabilityBoundingSet | sed 's/ *CAP_/,+/g' | tr '[:upper:]' '[:lower:]')
    # shellcheck disable=SC2046,SC2086 # The variables, the flags and the command are split into words.
    env $(grep '^[A-Z]' "$(field EnvironmentFile)") \
        setpriv --no-new-privs --bounding-set "-all$capabilities" \
        ${user:+--reuid $user --regid $user --clear-groups} $(field ExecStart) &
}

# Runs a command until it succeeds, while the last unit lives.
await() {
    tries=0
    until "$@"; do
        kill -0 $!
        [ $((tries += 1)) -lt 600 ]
        sleep 0.1
    done
}

is_programmed() {
    smartnat status -o json 2>/dev/null | grep '"reason": "Programmed"'
}

# Takes the folder of the units, and ends once the agent has answered and has admitted the edge.
# The edge has no host, so it never calls its CA.
run_units() {
    start_unit "$1/smartnat.service"
    agent=$!
    await is_programmed
    ready=/var/lib/smartnat/edge/acme/ready
    echo SMARTNAT_ACME_DIRECTORY=https://127.0.0.1:1/ >>/etc/smartnat/edge.env
    echo SMARTNAT_EDGE_READY_FILE=$ready >>/etc/smartnat/edge.env
    start_unit "$1/smartnat-edge.service"
    await test -e $ready
    for process in $! $agent; do
        kill "$process"
        wait "$process"
    done
}

set -x
eval "$3"
