# Serves the API under another name, and renews kubeadm's certificates 30 days before they expire.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  apiServer:
    certSANs: [api.example.com]
  certificates:
    renewBefore: 720h
