/apis/kubeturn.dev/v1alpha1/clusterconfigs/cluster:
  apiVersion: kubeturn.dev/v1alpha1
  kind: ClusterConfig
  metadata:
    name: cluster
    generation: 3
    labels: {kustomize.toolkit.fluxcd.io/name: cluster}
  spec: &failed
    apiServer: {extraArgs: [{name: event-ttl, value: 2h}]}
    scheduler: {extraArgs: [{name: config, value: /etc/scheduler.yaml}]}
    rollout: {minReady: 20s}
  status:
    observedGeneration: 3
    targetRevision: b7e04c1d92aa
    appliedRevision: 3f9a1c07be52
    nodes: {total: 2, updated: 1, summary: 1/2}
    conditions:
    - &ready
      type: Ready
      status: "False"
      reason: RolledBack
      message: &why "cp1: kube-scheduler exited with code 1: address already in use. Changed: scheduler.config. The node is back on its previous configuration."
      lastTransitionTime: "2026-03-02T10:15:40Z"
    - {<<: *ready, type: Stalled, status: "True"}
    remarks:
    - {reason: PrepareNewNodes, message: run kubeturn node prepare on a new control-plane node before kubeadm join}
    history:
    - {revision: b7e04c1d92aa, outcome: RolledBack, time: "2026-03-02T10:15:40Z", author: kustomize-controller, changed: [scheduler.config], message: *why}
    - {revision: 3f9a1c07be52, outcome: Renewed, time: "2026-03-01T02:00:31Z", message: the certificates of cp1}
    - {revision: 3f9a1c07be52, outcome: Applied, time: "2026-02-27T09:12:05Z", author: kubectl-edit, changed: [apiServer.event-ttl]}
    - {revision: 51c2d8e0aa17, outcome: Applied, time: "2026-02-20T14:40:11Z"}
/apis/kubeturn.dev/v1alpha1/nodestates:
  metadata: {}
  items:
  - metadata: {name: cp1}
    spec: {}
    status:
      phase: Failed
      revision: 3f9a1c07be52
      message: "kube-scheduler exited with code 1: address already in use"
      lastSeen: FIVE_MINUTES_AGO
      log:
      - attempt: 7
        task: Rehearse
        revision: b7e04c1d92aa
        steps:
        - {time: "2026-03-02T10:14:50Z", outcome: Working, message: the agent has started}
        - {time: "2026-03-02T10:15:02Z", outcome: Succeeded}
      - attempt: 8
        task: Apply
        revision: b7e04c1d92aa
        steps:
        - {time: "2026-03-02T10:15:08Z", outcome: Working, message: the agent has started}
        - {time: "2026-03-02T10:15:14Z", outcome: Working, message: restarting kube-scheduler}
        - {time: "2026-03-02T10:15:39Z", outcome: RolledBack, message: "kube-scheduler exited with code 1: address already in use"}
        output:
        - I0302 10:15:17.102 1 serving.go:386] Generated self-signed cert in-memory
        - "E0302 10:15:17.104 1 run.go:72] listen tcp 127.0.0.1:10259: bind: address already in use"
  - metadata: {name: w1}
    spec: {}
    status: {phase: UpToDate, revision: 51c2d8e0aa17}
/apis/apps/v1/deployments:
  metadata: {}
  items:
  - metadata: {name: kubeturn, namespace: kubeturn-system}
    spec: {selector: {}, template: {spec: {containers: [{name: controller}]}}}
/apis/apps/v1/namespaces/kubeturn-system/controllerrevisions/kubeturn-spec-b7e04c1d92aa: {revision: 3, data: *failed}
/apis/apps/v1/namespaces/kubeturn-system/controllerrevisions/kubeturn-spec-3f9a1c07be52:
  revision: 2
  data: {apiServer: {extraArgs: [{name: event-ttl, value: 2h}]}}
/apis/apps/v1/namespaces/kubeturn-system/controllerrevisions/kubeturn-spec-51c2d8e0aa17:
  revision: 1
  data: {apiServer: {extraArgs: [{name: event-ttl, value: 1h}]}}
/apis/batch/v1/namespaces/kubeturn-system/jobs: {metadata: {uid: job}}
/api/v1/namespaces/kubeturn-system/configmaps: {metadata: {}}
/api/v1/namespaces/kubeturn-system/pods:
  metadata: {}
  items: [{metadata: {name: plan}, status: {phase: Succeeded}}]
