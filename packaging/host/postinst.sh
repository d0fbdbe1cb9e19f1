#!/bin/sh
# A first install starts nothing. An upgrade restarts a running agent, which ends no connection.
set -e
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart smartnat.service
fi
