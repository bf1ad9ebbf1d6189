# Lets Prometheus reach the metrics that kubeadm binds to loopback. etcd's port has no authentication: firewall it.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  controllerManager:
    extraArgs:
    - {name: bind-address, value: 0.0.0.0}
  scheduler:
    extraArgs:
    - {name: bind-address, value: 0.0.0.0}
  etcd:
    local:
      extraArgs:
      - {name: listen-metrics-urls, value: "http://0.0.0.0:2381"}
