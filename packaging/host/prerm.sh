#!/bin/sh
# Once the binary is gone, nothing could detach its programs.
set -e
[ "$1" = remove ] || exit 0
if [ -d /run/systemd/system ]; then
    systemctl disable --now smartnat-connect.service smartnat-edge.service smartnat.service
fi

# Not sourced: systemd does not read this file as a shell would.
setting() {
    sed -n "s/^$1=//p" /etc/smartnat/smartnat.env 2>/dev/null | tail -n 1 | tr -d "\"'"
}
pins=$(setting SMARTNAT_PIN_DIR)
state=$(setting SMARTNAT_STATE_DIR)
# It fails while another agent runs here, such as a DaemonSet's. That one's programs should stay.
/usr/bin/smartnat cleanup ${pins:+--pin-dir "$pins"} ${state:+--state-dir "$state"} ||
    echo "smartnat: its programs may still forward, until a cleanup or a reboot" >&2
