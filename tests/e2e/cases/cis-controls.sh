#!/bin/sh
# Prints the controls of the CIS Kubernetes Benchmark 1.12 that are open on this node. Arguments: files, flags or both.
# It leaves out those that docs/hardening.md leaves to the user, apart from the owner of etcd's data.
K=/etc/kubernetes

# mode CONTROL WIDEST PATH...
mode() {
  control=$1 widest=$2
  shift 2
  for path; do
    [ ! -e "$path" ] || [ $((0$(stat -c %a "$path") & ~0$widest)) = 0 ] || echo "$control $(stat -c '%n %a' "$path")"
  done
}

# owner CONTROL OWNER PATH...
owner() {
  control=$1 wanted=$2
  shift 2
  for path; do
    [ ! -e "$path" ] || [ "$(stat -c %U:%G "$path")" = "$wanted" ] || echo "$control $(stat -c '%n %U:%G' "$path")"
  done
}

# private MODE_CONTROL OWNER_CONTROL PATH...
private() {
  first=$1 second=$2
  shift 2
  mode "$first" 600 "$@"
  owner "$second" root:root "$@"
}

files() {
  private 1.1.1 1.1.2 $K/manifests/kube-apiserver.yaml
  private 1.1.3 1.1.4 $K/manifests/kube-controller-manager.yaml
  private 1.1.5 1.1.6 $K/manifests/kube-scheduler.yaml
  private 1.1.7 1.1.8 $K/manifests/etcd.yaml
  private 1.1.9 1.1.10 /etc/cni/net.d/*
  if [ -e $K/manifests/etcd.yaml ]; then
    mode 1.1.11 700 /var/lib/etcd
    owner 1.1.12 etcd:etcd /var/lib/etcd
  fi
  private 1.1.13 1.1.14 $K/admin.conf $K/super-admin.conf
  private 1.1.15 1.1.16 $K/scheduler.conf
  private 1.1.17 1.1.18 $K/controller-manager.conf
  find $K/pki | while read -r file; do
    owner 1.1.19 root:root "$file"
    case $file in *.crt) mode 1.1.20 644 "$file" ;; *.key) mode 1.1.21 600 "$file" ;; esac
  done
  for file in $(systemctl show --value --property=FragmentPath,DropInPaths kubelet); do private 4.1.1 4.1.2 "$file"; done
  private 4.1.5 4.1.6 $K/kubelet.conf
  mode 4.1.7 644 $K/pki/ca.crt
  owner 4.1.8 root:root $K/pki/ca.crt
  private 4.1.9 4.1.10 /var/lib/kubelet/config.yaml
}

# Each takes a control and a pattern for $text.
has() { echo "$text" | grep -Eq -e "$2" || echo "$1 lacks $2"; }
lacks() { ! echo "$text" | grep -Eq -e "$2" || echo "$1 has $2"; }
flags_of() { text=$(tr '\0' '\n' <"/proc/$(pgrep --ns 1 --nslist net -f "^$1 ")/cmdline"); }
value() { echo "$text" | sed -n "s/^--$1=//p"; }

# named CONTROL FLAG...: each control with the flag that it wants set.
named() {
  while [ $# -gt 0 ]; do
    has "$1" "^--$2=."
    shift 2
  done
}

api_server() {
  flags_of kube-apiserver
  [ "$(curl -sko /dev/null -w '%{http_code}' https://127.0.0.1:6443/version)" = 401 ] || echo "1.2.1 serves anyone"
  lacks 1.2.2 ^--token-auth-file
  has 1.2.3 '^--enable-admission-plugins=.*DenyServiceExternalIPs'
  named 1.2.4 kubelet-client-certificate 1.2.4 kubelet-client-key 1.2.5 kubelet-certificate-authority
  lacks 1.2.6 '^--authorization-mode=.*AlwaysAllow'
  has 1.2.7 '^--authorization-mode=.*Node'
  has 1.2.8 '^--authorization-mode=.*RBAC'
  has 1.2.9 '^--enable-admission-plugins=.*EventRateLimit'
  lacks 1.2.10 '^--enable-admission-plugins=.*AlwaysAdmit'
  lacks 1.2.12 '^--disable-admission-plugins=.*ServiceAccount'
  lacks 1.2.13 '^--disable-admission-plugins=.*NamespaceLifecycle'
  has 1.2.14 '^--enable-admission-plugins=.*NodeRestriction'
  has 1.2.15 ^--profiling=false
  named 1.2.16 audit-log-path 3.2.1 audit-policy-file
  has 1.2.17 ^--audit-log-maxage=30
  has 1.2.18 ^--audit-log-maxbackup=10
  has 1.2.19 ^--audit-log-maxsize=100
  lacks 1.2.21 ^--service-account-lookup=false
  named 1.2.22 service-account-key-file 1.2.23 etcd-certfile 1.2.23 etcd-keyfile 1.2.24 tls-cert-file
  named 1.2.24 tls-private-key-file 1.2.25 client-ca-file 1.2.26 etcd-cafile 1.2.27 encryption-provider-config
  grep -Eos 'aescbc|kms|secretbox|identity' "$(value encryption-provider-config)" | head -n 1 | grep -qv identity ||
    echo "1.2.28 writes in the clear"
  has 1.2.29 '^--tls-cipher-suites=(TLS_ECDHE_[A-Z]+_WITH_AES_[0-9]+_GCM_SHA[0-9]+,?)+$'
  has 1.2.30 ^--service-account-extend-token-expiration=false
}

other_components() {
  flags_of kube-controller-manager
  named 1.3.1 terminated-pod-gc-threshold 1.3.4 service-account-private-key-file 1.3.5 root-ca-file
  has 1.3.2 ^--profiling=false
  has 1.3.3 ^--use-service-account-credentials=true
  lacks 1.3.6 RotateKubeletServerCertificate=false
  has 1.3.7 ^--bind-address=127.0.0.1
  flags_of kube-scheduler
  has 1.4.1 ^--profiling=false
  has 1.4.2 ^--bind-address=127.0.0.1
  [ -e $K/manifests/etcd.yaml ] || return 0
  flags_of etcd
  named 2.1 cert-file 2.1 key-file 2.4 peer-cert-file 2.4 peer-key-file
  has 2.2 ^--client-cert-auth=true
  lacks 2.3 ^--auto-tls=true
  has 2.5 ^--peer-client-cert-auth=true
  lacks 2.6 ^--peer-auto-tls=true
  ! cmp -s "$(value trusted-ca-file)" $K/pki/ca.crt || echo "2.7 shares the cluster's CA"
}

kubelet() {
  client=/var/lib/kubelet/pki/kubelet-client-current.pem
  text=$(curl -sk --cert $client https://127.0.0.1:10250/configz)
  has 4.2.1 '"anonymous":\{"enabled":false'
  has 4.2.2 '"authorization":\{"mode":"Webhook"'
  has 4.2.3 '"clientCAFile":"/'
  lacks 4.2.4 '"readOnlyPort":[1-9]'
  lacks 4.2.5 '"streamingConnectionIdleTimeout":"0'
  has 4.2.6 '"makeIPTablesUtilChains":true'
  has 4.2.8 '"eventRecordQPS":[1-9]'
  has 4.2.10 '"rotateCertificates":true'
  has 4.2.11 '"serverTLSBootstrap":true'
  has 4.2.12 '"tlsCipherSuites":\[("TLS_ECDHE_[A-Z]+_WITH_AES_[0-9]+_GCM_SHA[0-9]+",?)+\]'
  has 4.2.13 '"podPidsLimit":[1-9]'
  has 4.2.14 '"seccompDefault":true'
  text=$(ss -Hltn 'sport = 10249')
  lacks 4.3.1 '(\*|0\.0\.0\.0|\[::\]):10249'
}

flags() {
  if [ -e $K/manifests/kube-apiserver.yaml ]; then
    api_server
    other_components
  fi
  kubelet
}

for part; do
  case $part in files) files ;; flags) flags ;; esac
done
