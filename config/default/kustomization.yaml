apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crd
- kubeturn.yaml
# Name your image here, or in an overlay with the same entry.
images:
- {name: kubeturn, newName: kubeturn, newTag: latest}
configurations:
- images.yaml
