# Adds a scheduler that fills the fullest node first. Pods choose it with schedulerName: bin-packing.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  scheduler:
    files:
    - name: scheduler.yaml
      flag: config
      content: |
        apiVersion: kubescheduler.config.k8s.io/v1
        kind: KubeSchedulerConfiguration
        # With a configuration file, the scheduler ignores its kubeconfig flag.
        clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
        profiles:
        - schedulerName: default-scheduler
        - schedulerName: bin-packing
          pluginConfig:
          - name: NodeResourcesFit
            args: {scoringStrategy: {type: MostAllocated}}
