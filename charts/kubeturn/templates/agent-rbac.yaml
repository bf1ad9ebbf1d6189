apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubeturn-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kubeturn.labels" . | nindent 4 }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-agent" "account" "kubeturn-agent" "rules" `
- {apiGroups: [kubeturn.dev], resources: [nodestates/status], verbs: [get, update]}
`) }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-agent" "namespace" "kube-system" "account" "kubeturn-agent" "rules" `
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeturn-ledger], verbs: [get]}
`) }}
---
# A host verifies a change by asking its own kubelet, with the node's credentials, for the configuration in effect.
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-configz" "group" "system:nodes" "rules" `
- {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
`) }}
---
# RBAC cannot tell one node's agent from another's, but a pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubeturn-agent
  labels:
    {{- include "kubeturn.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [kubeturn.dev], apiVersions: ["*"], operations: ["*"], resources: [nodestates, nodestates/status]}
  matchConditions:
  - name: is-agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kubeturn-agent'
  validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
    message: an agent may write only the NodeState of its own node
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubeturn-agent
  labels:
    {{- include "kubeturn.labels" . | nindent 4 }}
spec:
  policyName: kubeturn-agent
  validationActions: [Deny]
