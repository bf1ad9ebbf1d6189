# Control-plane flags that the CIS Kubernetes Benchmark asks for and kubeadm does not set.
# Left out, since each needs more than a flag: anonymous-auth (the probes), kubelet-certificate-authority (see
# certificates.kubeletServing), encryption-provider-config (see secrets-encryption.yaml), EventRateLimit (limits) and
# AlwaysPullImages (a registry that every node can always reach).
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  apiServer:
    extraArgs:
    - {name: profiling, value: "false"}
    - {name: enable-admission-plugins, value: "NodeRestriction,DenyServiceExternalIPs"}
    - {name: service-account-extend-token-expiration, value: "false"}
    - {name: audit-log-path, value: /var/log/kubernetes/audit.log}
    - {name: audit-log-maxage, value: "30"}
    - {name: audit-log-maxbackup, value: "10"}
    - {name: audit-log-maxsize, value: "100"}
    - name: tls-cipher-suites
      value: TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
    extraVolumes:
    - {name: audit-log, hostPath: /var/log/kubernetes, mountPath: /var/log/kubernetes, pathType: DirectoryOrCreate}
    files:
    - name: audit-policy.yaml
      flag: audit-policy-file
      content: |
        apiVersion: audit.k8s.io/v1
        kind: Policy
        rules:
        - level: Metadata
  controllerManager:
    extraArgs:
    - {name: profiling, value: "false"}
    - {name: terminated-pod-gc-threshold, value: "1000"}
  scheduler:
    extraArgs:
    - {name: profiling, value: "false"}
