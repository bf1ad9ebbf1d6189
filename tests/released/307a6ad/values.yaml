image:
  # Required. Build the image from the Dockerfile and push it where the nodes can pull it.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # As sha256:HEX. It takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets in kubeturn's namespace, as {name: NAME}, for every pod that runs the image.
imagePullSecrets: []

# The API servers' port. The controller first tries its own node on this port, then the kubernetes Service.
apiServerPort: 6443

# The controller's.
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}

# Added to the controller's own, for control-plane nodes with further taints. Agents tolerate every taint.
tolerations: []
podAnnotations: {}

# text or json.
logFormat: text

controller:
  # RBAC rules for reading other kinds in rollout.waitFor.
  extraRules: []

# The controller gives its namespace the Pod Security level `privileged`, which agents need, unless it has a level.
labelNamespace: true

crds:
  # Installs and upgrades them. An uninstall keeps them.
  enabled: true

metrics:
  # The controller's port for metrics and probes.
  port: 8080
  # These two need the Prometheus Operator. `labels` are for its selectors.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}

# Also renders the Namespace, for an install without Helm.
standalone: false
