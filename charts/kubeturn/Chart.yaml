apiVersion: v2
name: kubeturn
description: Changes the configuration of a running kubeadm cluster, one node at a time
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
