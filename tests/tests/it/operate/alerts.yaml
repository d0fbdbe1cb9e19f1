# For `promtool test rules`: every alert fires for the node `bad`, and none for `good`.
rule_files: [../../../../charts/smartnat/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'smartnat_ready{instance="good"}', values: 1x20}
  - {series: 'smartnat_ready{instance="bad"}', values: 1x20}
  - {series: 'smartnat_ready{instance="starting"}', values: 0x20}
  - {series: 'smartnat_sync_age_seconds{instance="good"}', values: 4x20}
  - {series: 'smartnat_sync_age_seconds{instance="bad"}', values: 0+60x20}
  - {series: 'smartnat_sync_age_seconds{instance="starting"}', values: 0+60x20}
  - {series: 'smartnat_flow_table_flows{instance="good"}', values: 10x20}
  - {series: 'smartnat_flow_table_flows{instance="bad"}', values: 90x20}
  - {series: 'smartnat_flow_table_capacity{instance="good"}', values: 100x20}
  - {series: 'smartnat_flow_table_capacity{instance="bad"}', values: 100x20}
  - {series: 'smartnat_snat_port_usage_ratio{instance="good"}', values: 0.5x20}
  - {series: 'smartnat_snat_port_usage_ratio{instance="bad"}', values: 0.9x20}
  - {series: 'smartnat_drops_total{instance="good", reason="SourceDenied"}', values: 0+1000x20}
  - {series: 'smartnat_drops_total{instance="good", reason="TableFull"}', values: 7x20}
  - {series: 'smartnat_drops_total{instance="bad", reason="TableFull"}', values: 0+1x20}
  - {series: 'smartnat_drops_total{instance="bad", reason="NoRoute"}', values: 0+1x20}
  - {series: 'smartnat_backends{instance="good"}', values: 2x20}
  - {series: 'smartnat_backends{instance="bad"}', values: 0x20}
  promql_expr_test:
  - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="SmartnatNotReady", instance="starting"}', value: 1}
    - {labels: '{alertname="SmartnatSyncStale", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatFlowTableFilling", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatSourcePortsRunningOut", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatRefusingFlows", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatNoRoute", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatNoBackend", instance="bad"}', value: 1}
# An object alerts once, however many processes report it, and also while its reason changes.
- interval: 1m
  input_series:
  - {series: 'smartnat_ready{instance="a"}', values: 1x20}
  - {series: 'smartnat_object_ready{instance="a", name="good", reason="Programmed"}', values: 1x20}
  - {series: 'smartnat_object_ready{instance="a", name="lost", reason="AddressNotOnAnyNode"}', values: 0x20}
  - {series: 'smartnat_object_ready{instance="b", name="lost", reason="AddressNotOnAnyNode"}', values: 0x20}
  - {series: 'smartnat_object_addresses_on_no_node{instance="a", name="lost"}', values: 1x20}
  - {series: 'smartnat_object_ready{instance="a", name="half", reason="Programmed"}', values: 1x20}
  - {series: 'smartnat_object_addresses_on_no_node{instance="a", name="half"}', values: _x5 1x15}
  - {series: 'smartnat_object_ready{instance="a", name="moved", reason="AddressNotOnAnyNode"}', values: _x14 0 stale}
  - {series: 'smartnat_object_ready{instance="a", name="bad", reason="Invalid"}', values: 0x7 stale}
  - {series: 'smartnat_object_ready{instance="a", name="bad", reason="PortConflict"}', values: _x8 0x12}
  promql_expr_test:
  - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
    eval_time: 2m
    exp_samples:
    - {labels: '{alertname="SmartnatAddressNotOnAnyNode", name="lost"}', value: 1}
  - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="SmartnatAddressNotOnAnyNode", name="lost"}', value: 1}
    - {labels: '{alertname="SmartnatAddressNotOnAnyNode", name="half"}', value: 1}
    - {labels: '{alertname="SmartnatObjectNotReady", name="bad"}', value: 1}
# A pool alerts once, and only when all nodes agree. A move or a restart alerts nobody.
- interval: 1m
  input_series:
  - {series: 'smartnat_ready{instance="a"}', values: 1x20}
  - {series: 'smartnat_addresses_unannounced{instance="a", pool="bad", type="public"}', values: 2x20}
  - {series: 'smartnat_addresses_unannounced{instance="b", pool="bad", type="public"}', values: 2x20}
  - {series: 'smartnat_addresses_unannounced{instance="a", pool="cut", type="public"}', values: 1x20}
  - {series: 'smartnat_addresses_unannounced{instance="b", pool="cut", type="public"}', values: 0x20}
  - {series: 'smartnat_addresses_unannounced{instance="a", pool="good", type="public"}', values: 0x17 1 0 0}
  - {series: 'smartnat_addresses_unannounced{instance="a", pool="good", type="source"}', values: 1x20}
  - {series: 'smartnat_addresses_without_standby{instance="a", pool="alone", type="public"}', values: 1x20}
  - {series: 'smartnat_addresses_without_standby{instance="a", pool="good", type="public"}', values: 0x9 1x10}
  - {series: 'smartnat_addresses_blocked{instance="a", pool="bad", reason="HookFailed"}', values: 1x20}
  - {series: 'smartnat_addresses_blocked{instance="a", pool="good", reason="NoInterface"}', values: 1x20}
  - {series: 'smartnat_peer_up{instance="a", peer="bad"}', values: 0x20}
  - {series: 'smartnat_peer_up{instance="a", peer="good"}', values: 1x14 0x5}
  - {series: 'smartnat_peer_messages_refused_total{instance="a", peer="bad", reason="A"}', values: 0+5x20}
  - {series: 'smartnat_peer_messages_refused_total{instance="a", peer="good", reason="A"}', values: 0x16 1x3}
  - {series: 'smartnat_peer_messages_refused_total{instance="a", peer="unknown", reason="A"}', values: 0+5x20}
  - {series: 'smartnat_bgp_session_up{instance="a", peer="bad"}', values: 0x20}
  - {series: 'smartnat_bfd_session_up{instance="a", peer="bad"}', values: 0x20}
  - {series: 'smartnat_bgp_session_up{instance="a", peer="slow"}', values: 1x20}
  - {series: 'smartnat_bfd_session_up{instance="a", peer="slow"}', values: 0x20}
  - {series: 'smartnat_bgp_session_up{instance="a", peer="good"}', values: 1x20}
  - {series: 'smartnat_bfd_session_up{instance="a", peer="good"}', values: 1x20}
  promql_expr_test:
  - expr: count by (alertname, pool, peer) (ALERTS{alertstate="firing"})
    eval_time: 18m
    exp_samples:
    - {labels: '{alertname="SmartnatAddressNotAnnounced", pool="bad"}', value: 1}
    - {labels: '{alertname="SmartnatNoStandby", pool="alone"}', value: 1}
    - {labels: '{alertname="SmartnatAddressHookFailing", pool="bad"}', value: 1}
    - {labels: '{alertname="SmartnatPeerDown", peer="bad"}', value: 1}
    - {labels: '{alertname="SmartnatPeerRefused", peer="bad"}', value: 1}
    - {labels: '{alertname="SmartnatBGPSessionDown", peer="bad"}', value: 1}
    - {labels: '{alertname="SmartnatBFDSessionDown", peer="slow"}', value: 1}
# A node that never had an edge alerts nobody, and a host alerts once. The clock starts at zero.
- interval: 1m
  input_series:
  - {series: 'smartnat_ready{instance="a"}', values: 1x20}
  - {series: 'smartnat_edge_connected{instance="bad"}', values: 1x9 0x10}
  - {series: 'smartnat_edge_connected{instance="good"}', values: 1x16 0 1x2}
  - {series: 'smartnat_edge_connected{instance="plain"}', values: 0x20}
  - {series: 'smartnat_edge_certificate_expiry_timestamp_seconds{instance="a", host="bad"}', values: 500000x20}
  - {series: 'smartnat_edge_certificate_expiry_timestamp_seconds{instance="b", host="bad"}', values: 500000x20}
  - {series: 'smartnat_edge_certificate_expiry_timestamp_seconds{instance="a", host="good"}', values: 700000x20}
  - {series: 'smartnat_edge_requests_total{host="bad", class="2xx"}', values: 0+600x20}
  - {series: 'smartnat_edge_requests_total{host="bad", class="5xx"}', values: 0+60x20}
  - {series: 'smartnat_edge_requests_total{host="good", class="2xx"}', values: 0+6000x20}
  - {series: 'smartnat_edge_requests_total{host="good", class="5xx"}', values: 0+60x20}
  - {series: 'smartnat_edge_requests_total{host="quiet", class="5xx"}', values: 0+1x20}
  promql_expr_test:
  - expr: count by (alertname, instance, host) (ALERTS{alertstate="firing"})
    eval_time: 18m
    exp_samples:
    - {labels: '{alertname="SmartnatEdgeDown", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatCertificateExpiring", host="bad"}', value: 1}
    - {labels: '{alertname="SmartnatEdgeServerErrors", host="bad"}', value: 1}
# A reconnection alerts nobody, and replicas alert once. A connector alone is not an absence.
- interval: 1m
  input_series:
  - {series: 'smartnat_tunnel_connected{instance="bad", gateway="a"}', values: 1x9 0x10}
  - {series: 'smartnat_tunnel_connected{instance="good", gateway="a"}', values: 1x16 0 0 1}
  - {series: 'smartnat_tunnel_bindings_refused{job="bad", instance="a", pod="a"}', values: 2x20}
  - {series: 'smartnat_tunnel_bindings_refused{job="bad", instance="b", pod="b"}', values: 2x20}
  - {series: 'smartnat_tunnel_bindings_refused{job="good", instance="c"}', values: 0x14 1x5}
  - {series: 'smartnat_tunnel_key_expiry_timestamp_seconds{instance="a", account="a", key="bad"}', values: 500000x20}
  - {series: 'smartnat_tunnel_key_expiry_timestamp_seconds{instance="b", account="a", key="bad"}', values: 500000x20}
  - {series: 'smartnat_tunnel_key_expiry_timestamp_seconds{instance="a", account="a", key="good"}', values: 700000x20}
  promql_expr_test:
  - expr: count by (alertname, instance, job, key) (ALERTS{alertstate="firing"})
    eval_time: 18m
    exp_samples:
    - {labels: '{alertname="SmartnatConnectorDisconnected", instance="bad"}', value: 1}
    - {labels: '{alertname="SmartnatTunnelBindingsRefused", job="bad"}', value: 1}
    - {labels: '{alertname="SmartnatTunnelKeyExpiring", key="bad"}', value: 1}
# The only process has died.
- interval: 1m
  input_series:
  - {series: 'smartnat_ready{instance="a"}', values: 1x2 stale}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 9m
    exp_samples:
    - {labels: '{alertname="SmartnatAbsent"}', value: 1}
