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

# Does with a unit file what systemd would, but for its mounts, and ends once the agent has answered.
run_unit() {
    field() { sed -n "s/^$1=//p" "$unit"; }
    unit=$1
    capabilities=$(field CapabilityBoundingSet | sed 's/ *CAP_/,+/g' | tr '[:upper:]' '[:lower:]')
    # shellcheck disable=SC2046 # The variables and the command are split into words.
    env $(grep '^[A-Z]' "$(field EnvironmentFile)") \
        setpriv --no-new-privs --bounding-set "-all$capabilities" $(field ExecStart) &
    tries=0
    until smartnat status -o json 2>/dev/null | grep '"reason": "Programmed"'; do
        kill -0 $!
        [ $((tries += 1)) -lt 600 ]
        sleep 0.1
    done
    kill $!
    wait $!
}

set -x
eval "$3"
