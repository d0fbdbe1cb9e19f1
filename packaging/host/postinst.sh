#!/bin/sh
# A first install starts nothing. An upgrade restarts what runs. The agent's restart ends no connection.
set -e
[ "$1" = configure ] || exit 0
for user in smartnat-edge smartnat-connect; do
    getent passwd $user >/dev/null ||
        useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin $user
done
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart smartnat.service smartnat-connect.service
    if systemctl is-active --quiet smartnat-edge.service; then
        # The new agent must run first, since it holds the edge's listeners while that restarts.
        state=$(sed -n 's/^SMARTNAT_STATE_DIR=//p' /etc/smartnat/smartnat.env | tail -n 1 | tr -d "\"'")
        for _ in $(seq 60); do
            smartnat status ${state:+--state-dir "$state"} >/dev/null 2>&1 && break
            sleep 1
        done
        systemctl try-restart smartnat-edge.service
    fi
fi
