#!/bin/sh
# Stands in for the AWS CLI. Beside the link to it, a file named after each address holds its interface.
# While the file `denied` is there, it refuses every change.
set -eu
cd "$(dirname "$0")"

fail() {
    printf '\nAn error occurred (%s) when calling the operation\n' "$1" >&2
    exit 254
}

[ "$2" = describe-network-interfaces ] || [ ! -e denied ] || fail UnauthorizedOperation
case "$*" in
"ec2 describe-network-interfaces "*"[].SubnetId --filters Name=network-interface-id,Values=eni-"*) echo subnet-1 ;;
"ec2 describe-network-interfaces "*"[].NetworkInterfaceId --filters Name=mac-address,"*) echo "eni-${8##*=}" ;;
*"Name=addresses.private-ip-address,Values="*.*" Name=subnet-id,Values=subnet-1" | \
    *"Name=ipv6-addresses.ipv6-address,Values="*:*" Name=subnet-id,Values=subnet-1")
    [ ! -e "${8##*=}" ] || cat "${8##*=}"
    ;;
"ec2 assign-private-ip-addresses --network-interface-id "*" --private-ip-addresses "*" --allow-reassignment")
    echo "$4" >"$6"
    ;;
"ec2 assign-ipv6-addresses --network-interface-id "*" --ipv6-addresses "*)
    [ ! -e "$6" ] || fail InvalidParameterValue
    echo "$4" >"$6"
    ;;
"ec2 unassign-ipv6-addresses --network-interface-id "*" --ipv6-addresses "*)
    [ "$(cat "$6")" = "$4" ] || fail InvalidParameterValue
    rm "$6"
    ;;
*) fail "InvalidAction: $*" ;;
esac
