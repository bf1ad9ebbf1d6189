# Stands in for kube-vip, under its names. The script uses the node's own bash and curl.
apiVersion: v1
kind: Pod
metadata: {name: kube-vip, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-vip
    image: lab.local/busybox:1
    command: [sh, -c, "exec chroot /host /usr/bin/bash /usr/local/bin/keep-address </etc/kubernetes/admin.conf"]
    env: [{name: address, value: "@ADDRESS@"}]
    resources: {requests: {cpu: 100m}}
    securityContext: {privileged: true}
    volumeMounts:
    - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}
    - {name: usr, mountPath: /host/usr, readOnly: true}
    - {name: usr-lib, mountPath: /host/lib, readOnly: true}
    - {name: usr-lib64, mountPath: /host/lib64, readOnly: true}
    - {name: dev, mountPath: /host/dev}
    - {name: tmp, mountPath: /host/tmp}
  volumes:
  - {name: kubeconfig, hostPath: {path: /etc/kubernetes/admin.conf}}
  - {name: usr, hostPath: {path: /usr}}
  - {name: usr-lib, hostPath: {path: /usr/lib}}
  - {name: usr-lib64, hostPath: {path: /usr/lib64}}
  - {name: dev, hostPath: {path: /dev}}
  - {name: tmp, emptyDir: {}}
