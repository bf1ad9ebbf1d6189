# What the CIS Kubernetes Benchmark 1.12 asks of files and flags, and kubeadm does not do. It needs Kubernetes 1.32.
# docs/hardening.md lists the controls, and those that are left to you. Read it first: seccompDefault, podPidsLimit and
# DenyServiceExternalIPs can affect workloads, and the encryption key needs a backup.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  hardening: {fileModes: CIS}
  certificates: {kubeletServing: true}
  secretsEncryption: {enabled: true, keyVersion: 1}
  apiServer:
    extraArgs:
    - {name: profiling, value: "false"}
    - {name: enable-admission-plugins, value: "NodeRestriction,DenyServiceExternalIPs,EventRateLimit"}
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
    - name: authentication.yaml
      flag: authentication-config
      content: |
        apiVersion: apiserver.config.k8s.io/v1beta1
        kind: AuthenticationConfiguration
        anonymous:
          enabled: true
          conditions:
          # For the kubelet's probes and for load balancers.
          - path: /livez
          - path: /readyz
          - path: /healthz
          # For kubeadm join with a token.
          - path: /api/v1/namespaces/kube-public/configmaps/cluster-info
    - name: admission.yaml
      flag: admission-control-config-file
      content: |
        apiVersion: apiserver.config.k8s.io/v1
        kind: AdmissionConfiguration
        plugins:
        - name: EventRateLimit
          configuration:
            apiVersion: eventratelimit.admission.k8s.io/v1alpha1
            kind: Configuration
            limits:
            - {type: Namespace, qps: 50, burst: 100, cacheSize: 2000}
  controllerManager:
    extraArgs:
    - {name: profiling, value: "false"}
    - {name: terminated-pod-gc-threshold, value: "1000"}
  scheduler:
    extraArgs:
    - {name: profiling, value: "false"}
  kubelet:
    config:
      podPidsLimit: 4096
      seccompDefault: true
      tlsCipherSuites:
      - TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
      - TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
      - TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
      - TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
