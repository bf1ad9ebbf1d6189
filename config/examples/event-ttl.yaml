apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  apiServer:
    extraArgs:
    - {name: event-ttl, value: 2h}
