# Prometheus rules for smartnat. Scrape with honorLabels, so that `namespace` is the object's.
groups:
- name: smartnat
  rules:
  - alert: SmartnatNotReady
    expr: smartnat_ready == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: smartnat on {{ $labels.instance }} is not ready.
      description: What it has programmed still forwards. Its /readyz and its log give the cause.
  - alert: SmartnatSyncStale
    expr: smartnat_sync_age_seconds > 60 and on (instance) smartnat_ready == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: smartnat on {{ $labels.instance }} cannot bring the kernel up to date.
      description: A revoked source may still get in. Read its log, and run `smartnat doctor` there.
  - alert: SmartnatFlowTableFilling
    expr: smartnat_flow_table_flows / smartnat_flow_table_capacity > 0.8
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The {{ $labels.family }} flow table on {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
      description: Raise --max-flows, which ends no flow. `smartnat top` shows whose flows they are.
  - alert: SmartnatSourcePortsRunningOut
    expr: smartnat_snat_port_usage_ratio > 0.8
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value | humanizePercentage }} of the source ports toward one pod are in use on {{ $labels.instance }}.'
      description: Add pods or --snat-addresses. `smartnat doctor` names the pod.
  - alert: SmartnatRefusingFlows
    expr: increase(smartnat_drops_total{reason=~"TableFull|SnatExhausted"}[5m]) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: '{{ $labels.namespace }}/{{ $labels.name }} loses new flows as {{ $labels.reason }} on {{ $labels.instance }}.'
      description: Raise --max-flows for TableFull. Add pods or --snat-addresses for SnatExhausted.
  - alert: SmartnatNoRoute
    expr: increase(smartnat_drops_total{reason="NoRoute"}[2m]) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} has no route for packets of {{ $labels.namespace }}/{{ $labels.name }}.'
      description: Run `smartnat trace --only NoRoute` and `smartnat doctor` there.
  - alert: SmartnatNoBackend
    expr: smartnat_backends == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} forwards to no pod on {{ $labels.instance }}.'
      description: Its Ready condition gives the cause.
  - alert: SmartnatAddressNotOnAnyNode
    # Every process reports every object, so these two name no instance.
    # An object that waits for an address of a pool has none to count.
    expr: >-
      group by (kind, namespace, name)
      (smartnat_object_addresses_on_no_node > 0 or smartnat_object_ready{reason="AddressNotOnAnyNode"})
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No live NAT node holds an address of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}.
      description: Its node is down, or has lost the address. Its Ready condition names the address.
  - alert: SmartnatObjectNotReady
    expr: min by (kind, namespace, name) (smartnat_object_ready{reason!="AddressNotOnAnyNode"}) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is not ready.'
      description: Its Ready condition gives the cause.
  - alert: SmartnatAddressNotAnnounced
    # Every eligible node reports the pool. One that is cut off may not see the owner.
    expr: min by (pool) (smartnat_addresses_unannounced{type="public"}) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No node announces {{ $value }} of the addresses of the pool {{ $labels.pool }}.
      description: Clients cannot reach them. `smartnat addresses` gives the cause.
  - alert: SmartnatNoStandby
    expr: min by (pool) (smartnat_addresses_without_standby{type="public"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: No second node could take {{ $value }} of the addresses of the pool {{ $labels.pool }}.
      description: The owner's death would cut clients off. `smartnat doctor` says why.
  - alert: SmartnatPeerDown
    expr: smartnat_peer_up == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} does not hear its peer {{ $labels.peer }}.'
      description: No flows are copied between them. `smartnat peers` has the last error.
  - alert: SmartnatPeerRefused
    # A port scan counts as `unknown`.
    expr: sum by (instance, peer) (increase(smartnat_peer_messages_refused_total{peer!="unknown"}[2m])) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} refuses the messages of {{ $labels.peer }}.'
      description: Nodes with different keys cannot fail over. `smartnat peers` has the reason.
  - alert: SmartnatBGPSessionDown
    expr: smartnat_bgp_session_up == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} has no BGP session with {{ $labels.peer }}.'
      description: That router sends the node no traffic. `smartnat peers` has the last error.
  - alert: SmartnatBFDSessionDown
    expr: smartnat_bfd_session_up == 0 and smartnat_bgp_session_up == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} has no BFD session with {{ $labels.peer }}.'
      description: That router would notice the node's death only after the hold time. Turn BFD on there.
  - alert: SmartnatAddressHookFailing
    expr: smartnat_addresses_blocked{reason="HookFailed"} > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The address hook of {{ $labels.instance }} fails for the pool {{ $labels.pool }}.
      description: The network may still send its addresses to another node. `smartnat addresses` has the hook's output.
  - alert: SmartnatEdgeDown
    # A node that has had no edge for a day is taken to need none.
    expr: smartnat_edge_connected == 0 and max_over_time(smartnat_edge_connected[1d]) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No edge runs on {{ $labels.instance }}.
      description: That node refuses connections to every hostname. Check the edge's pod or unit.
  - alert: SmartnatCertificateExpiring
    expr: min by (host) (smartnat_edge_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The certificate of {{ $labels.host }} expires within a week.
      description: Renew its Secret. If it comes by ACME, the edge's log says why renewal fails.
  - alert: SmartnatEdgeServerErrors
    # A few errors of a quiet host alert nobody.
    expr: >-
      sum by (host) (rate(smartnat_edge_requests_total{class="5xx"}[5m]))
      / sum by (host) (rate(smartnat_edge_requests_total[5m])) > 0.05
      and sum by (host) (rate(smartnat_edge_requests_total{class="5xx"}[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value | humanizePercentage }} of the requests for {{ $labels.host }} get a 5xx.'
      description: The access log says whether its pods or the edge answered, and why.
  - alert: SmartnatConnectorDisconnected
    expr: smartnat_tunnel_connected == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The connector {{ $labels.instance }} has no session with {{ $labels.gateway }}.
      description: It gets no traffic from there. Its log and `smartnat status` give the cause.
  - alert: SmartnatTunnelBindingsRefused
    # Every replica asks for the same bindings, so this names no instance.
    expr: max without (instance, pod) (smartnat_tunnel_bindings_refused) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The gateway refuses {{ $value }} of a connector's ports and hostnames.
      description: Their objects' Ready conditions give the cause.
  - alert: SmartnatTunnelKeyExpiring
    expr: min by (account, key) (smartnat_tunnel_key_expiry_timestamp_seconds) - time() < 7 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The key {{ $labels.key }} of the TunnelAccount {{ $labels.account }} expires within a week, or has expired.
      description: Give its connectors a new one from `smartnat key create`, and then remove this one.
  - alert: SmartnatAbsent
    # A cluster with a connector has no agent and no controller.
    expr: absent(smartnat_ready) and absent(smartnat_tunnel_connected)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No smartnat process is scraped.
      description: No other alert can fire, and no status is kept up to date. Check the pods or the unit.
