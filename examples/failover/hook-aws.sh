#!/bin/sh
# An --address-hook for AWS: makes an address a secondary one of this node's network interface.
# An Elastic IP that is associated with a private IPv4 address moves with it.
# It has run only against a stand-in for the AWS CLI. docs/clouds.md has the setup.
set -eu

address=$1 interface=$3
export AWS_PAGER=

# Prints one field of the network interfaces that match some filters.
describe() {
    field=$1
    shift
    aws ec2 describe-network-interfaces --output text --query "NetworkInterfaces[].$field" --filters "$@"
}

mac=$(ip -o link show dev "$interface" | sed -n 's|.*link/ether \([0-9a-f:]*\).*|\1|p')
here=$(describe NetworkInterfaceId "Name=mac-address,Values=$mac")
if [ -z "$here" ]; then
    echo "AWS knows no network interface with the MAC of $interface ($mac); check AWS_REGION" >&2
    exit 1
fi

case $address in
*:*) filter=ipv6-addresses.ipv6-address ;;
*) filter=addresses.private-ip-address ;;
esac
# Another VPC may have the same private address.
subnet=$(describe SubnetId "Name=network-interface-id,Values=$here")
holder=$(describe NetworkInterfaceId "Name=$filter,Values=$address" "Name=subnet-id,Values=$subnet")

# smartnat repeats the call each minute.
[ "$holder" != "$here" ] || exit 0

case $address in
*:*)
    # An IPv6 address cannot be reassigned in one step.
    [ -z "$holder" ] || aws ec2 unassign-ipv6-addresses --network-interface-id "$holder" --ipv6-addresses "$address"
    aws ec2 assign-ipv6-addresses --network-interface-id "$here" --ipv6-addresses "$address"
    ;;
*)
    aws ec2 assign-private-ip-addresses --network-interface-id "$here" --private-ip-addresses "$address" \
        --allow-reassignment
    ;;
esac
