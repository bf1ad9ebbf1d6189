# More pods on every node, and more still, with a reservation, on those labelled size=large.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  kubelet:
    config:
      maxPods: 150
      evictionHard: {memory.available: 500Mi}
  overrides:
  - name: large
    nodeSelector: {matchLabels: {size: large}}
    kubelet:
      config:
        maxPods: 250
        kubeReserved: {cpu: 500m, memory: 1Gi}
