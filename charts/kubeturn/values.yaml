image:
  # Required. Build the image from the Dockerfile and push it where the nodes can pull it.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The API servers' port. The controller first tries its own node on this port, then the kubernetes Service.
apiServerPort: 6443

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}

# Also renders the Namespace, for an install without Helm.
standalone: false
