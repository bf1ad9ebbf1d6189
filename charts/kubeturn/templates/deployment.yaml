apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubeturn
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kubeturn.labels" . | nindent 4 }}
spec:
  # A second controller would be safe, but adds nothing: a node in mid-change finishes without one.
  replicas: 1
  selector:
    matchLabels:
      {{- include "kubeturn.labels" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "kubeturn.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: kubeturn-controller
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      # Otherwise it could not come back to uncordon a lone control-plane node.
      - {key: node.kubernetes.io/unschedulable, operator: Exists}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        image: {{ include "kubeturn.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - controller
        - --agent-pull-policy={{ .Values.image.pullPolicy }}
        - --api-server-port={{ .Values.apiServerPort }}
        env:
        - name: KUBETURN_AGENT_IMAGE
          value: {{ include "kubeturn.image" . | quote }}
        - name: KUBETURN_NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: KUBETURN_NODE_ADDRESS
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
