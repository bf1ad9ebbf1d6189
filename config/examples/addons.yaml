# nftables for Services, and a name that CoreDNS answers itself.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  kubeProxy:
    config: {mode: nftables}
  coreDNS:
    hosts:
    - {ip: 192.0.2.10, names: [registry.corp.example]}
