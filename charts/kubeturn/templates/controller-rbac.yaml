apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubeturn-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kubeturn.labels" . | nindent 4 }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-controller" "account" "kubeturn-controller" "rules" `
- {apiGroups: [kubeturn.dev], resources: [clusterconfigs], verbs: [get, list, watch]}
- {apiGroups: [kubeturn.dev], resources: [clusterconfigs/status], verbs: [update]}
- {apiGroups: [kubeturn.dev], resources: [nodestates], verbs: [get, list, watch, create, delete]}
- {apiGroups: [kubeturn.dev], resources: [nodestates/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [approve]}
`) }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-controller-jobs" "namespace" .Release.Namespace "account" "kubeturn-controller" "rules" `
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [batch], resources: [jobs], resourceNames: [kubeturn-leave], verbs: [patch]}
- {apiGroups: [apps], resources: [deployments/scale], resourceNames: [kubeturn], verbs: [patch]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, create, delete]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeturn-plan], verbs: [patch]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [pods, services], verbs: [list, create, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, create, delete]}
`) }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-controller-config" "namespace" "kube-system" "account" "kubeturn-controller" "rules" `
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config, kubelet-config], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeturn-ledger], verbs: [get, create, patch, update]}
- {apiGroups: [""], resources: [secrets], resourceNames: [kubeturn-salt], verbs: [get, create, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, watch, create, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [coredns, kube-proxy], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [node-local-dns, nodelocaldns], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [plndr-cp-lock], verbs: [get]}
- {apiGroups: [apps], resources: [deployments], resourceNames: [coredns], verbs: [get, list, watch, patch]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [kube-proxy], verbs: [get, list, watch, patch]}
`) }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-controller-public" "namespace" "kube-public" "account" "kubeturn-controller" "rules" `
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]}
`) }}
---
# Events about a cluster-scoped object go to the default namespace.
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-controller-events" "namespace" "default" "account" "kubeturn-controller" "rules" `
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
`) }}
{{- if .Values.labelNamespace }}
---
{{ include "kubeturn.grant" (dict "root" . "name" "kubeturn-controller-namespace" "account" "kubeturn-controller" "rules" (printf `
- {apiGroups: [""], resources: [namespaces], resourceNames: [%q], verbs: [get, patch]}
` .Release.Namespace)) }}
{{- end }}
{{- with .Values.controller.extraRules }}
---
{{ include "kubeturn.grant" (dict "root" $ "name" "kubeturn-controller-extra" "account" "kubeturn-controller" "rules" (toYaml .)) }}
{{- end }}
