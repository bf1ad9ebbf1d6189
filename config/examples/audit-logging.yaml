# Logs who changed what, to /var/log/kubernetes/audit.log on each control-plane node.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  apiServer:
    extraArgs:
    - {name: audit-log-path, value: /var/log/kubernetes/audit.log}
    - {name: audit-log-maxsize, value: "100"}
    - {name: audit-log-maxbackup, value: "10"}
    extraVolumes:
    - {name: audit-log, hostPath: /var/log/kubernetes, mountPath: /var/log/kubernetes, pathType: DirectoryOrCreate}
    files:
    - name: audit-policy.yaml
      flag: audit-policy-file
      content: |
        apiVersion: audit.k8s.io/v1
        kind: Policy
        omitStages: [RequestReceived]
        rules:
        - level: None
          resources: [{group: coordination.k8s.io}]
        - level: Metadata
          verbs: [create, update, patch, delete, deletecollection]
