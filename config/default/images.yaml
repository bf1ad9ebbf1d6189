# Lets `images` also reach the variable from which the controller takes the agents' image.
images:
- {kind: Deployment, path: "spec/template/spec/containers[]/env[]/value"}
