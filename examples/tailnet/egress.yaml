# The pods of the namespace billing dial postgres.smartnat:5432, and so on.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TailnetEgress
metadata: {name: billing, namespace: smartnat}
spec:
  tailnetRef: {name: office}
  consumerNamespaces: [billing]
  targets:
  - {name: postgres, address: 10.200.0.5, port: 5432, aliases: [db.office.example.com]}
  - {name: syslog, address: 10.200.0.5, port: 514, protocol: udp}
  # This one needs a cluster with IPv6.
  - {name: ledger, address: "2001:db8:200::5", port: 5432}
  - {name: router-metrics, address: router.tailnet.example.com, port: 9100}
