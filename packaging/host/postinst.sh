#!/bin/sh
# A first install starts nothing. An upgrade restarts what runs. The agent's restart ends no connection.
set -e
[ "$1" = configure ] || exit 0
getent passwd smartnat-edge >/dev/null ||
    useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin smartnat-edge
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart smartnat.service
    systemctl try-restart smartnat-edge.service
fi
