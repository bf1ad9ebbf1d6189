# Serves the API under another name, renews kubeadm's certificates 30 days before they expire and extends its CAs a year before.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  apiServer:
    certSANs: [api.example.com]
  certificates:
    renewBefore: 720h
    authorities: {extendBefore: 8760h}
