# shellcheck shell=bash
# The ways in which a cluster can differ from kubeadm's usual one: the words of LAB_SHAPE.

ETCD_ADDRESS=$NET.5
FLOATING_ADDRESS=$NET.9
API_NAME=api.lab.example
# Nothing listens there, so whatever uses the proxy fails. The empty entry is what NO_PROXY=$NO_PROXY,... leaves.
PROXY_VARIABLES=("HTTPS_PROXY=http://$NET.1:3128" "NO_PROXY=,localhost,127.0.0.1,$NET.0/24,10.96.0.0/16,10.244.0.0/16,.svc,lab.example")
{ read -r SHAPE <"$STATE/shape"; } 2>/dev/null || SHAPE=${LAB_SHAPE:-}

is_shaped() { [[ ,$SHAPE, == *",$1,"* ]]; }
has_external_etcd() { is_shaped external-etcd || is_shaped installer; }

# check_shape CONTROL_PLANES
check_shape() {
  local endpoints='no-endpoint|named-endpoint|floating-address'
  local word="(cgroupfs|external-etcd|installer|long-names|$endpoints)"
  [[ $SHAPE =~ ^($word(,$word)*)?$ ]] || die "LAB_SHAPE is a comma-separated list of ${word//[|()]/ }"
  [[ ! $SHAPE =~ ($endpoints).*($endpoints) ]] || die "LAB_SHAPE can have only one of ${endpoints//|/, }"
  if is_shaped no-endpoint && (($1 > 1)); then
    die "kubeadm allows only one control-plane node without a controlPlaneEndpoint"
  fi
}

endpoint() {
  if is_shaped floating-address; then
    echo "$FLOATING_ADDRESS:6443"
  elif is_shaped named-endpoint; then
    echo "$API_NAME:6443"
  elif ! is_shaped no-endpoint; then
    echo "$NET.1:6443"
  fi
}

cgroup_driver() { if is_shaped cgroupfs; then echo cgroupfs; else echo systemd; fi; }
certificates_folder() { if is_shaped installer; then echo /etc/kubernetes/ssl; else echo /etc/kubernetes/pki; fi; }

# shape_disk ROOT: before a node's first boot.
shape_disk() {
  if is_shaped cgroupfs; then sed -i '/SystemdCgroup/s/true/false/' "$1/etc/containerd/config.toml"; fi
  if is_shaped installer; then lay_out_as_installer "$1"; fi
  if is_shaped named-endpoint; then
    # First, so that every lookup loads the module.
    sed 's/^hosts:.*/hosts: myhostname files dns/' "$LAB/node-root/etc/nsswitch.conf" >"$1/etc/nsswitch.conf"
    mkdir -p "$1/etc/systemd/system.conf.d"
    printf '[Manager]\nDefaultEnvironment=%s\n' "${PROXY_VARIABLES[*]}" >"$1/etc/systemd/system.conf.d/proxy.conf"
  fi
}

shape_before_init() {
  if has_external_etcd; then start_external_etcd; fi
  if is_shaped named-endpoint; then printf '127.0.0.1 localhost\n%s %s\n' "$NET.1" "$API_NAME" >"$STATE/hosts"; fi
  # Until there is an API to hold a Lease in.
  if is_shaped floating-address; then in_node cp1 ip address add "$FLOATING_ADDRESS/32" dev eth0; fi
}

# shape_member NODE: once it has joined.
shape_member() {
  if is_shaped installer; then run_kubelet_as_installer "$1"; fi
  if is_shaped floating-address && [[ $1 == cp* ]]; then start_address_keeper "$1"; fi
}

start_address_keeper() {
  in_node "$1" install -D /dev/stdin /usr/local/bin/keep-address <"$HERE/floating-address/keep-address"
  sed "s/@ADDRESS@/$FLOATING_ADDRESS/" "$HERE/floating-address/pod.yaml" |
    in_node "$1" install -m 600 /dev/stdin /etc/kubernetes/manifests/kube-vip.yaml
  wait_for 120 kube --request-timeout=2s -n kube-system get lease/plndr-cp-lock "pod/kube-vip-$(node_name "$1")"
}

# The name of a node's Node. Long ones differ only after their 63rd character, so that cutting them short shows.
node_name() {
  local address
  if is_shaped long-names; then
    address=$(<"$STATE/nodes/$1/address")
    echo "machine.in-a-rack-with-a-long-name.first-zone.eu-central.compute.number-${address##*.}.lab.example"
  else
    echo "$1"
  fi
}

# The kubelet would copy its Node's name into this label, and a label holds 63 characters at most.
shorten_hostname_label() {
  is_shaped long-names || return 0
  echo "KUBELET_EXTRA_ARGS=--node-labels=kubernetes.io/hostname=$1" | in_node "$1" tee /etc/default/kubelet >/dev/null
}

etcd_client_folder() { if is_shaped installer; then echo /etc/ssl/etcd/ssl; else echo /etc/kubernetes/pki; fi; }

etcd_section() {
  local pki
  pki=$(etcd_client_folder)
  if has_external_etcd; then
    echo "external: {endpoints: ['https://$ETCD_ADDRESS:2379'], caFile: $pki/etcd/ca.crt," \
      "certFile: $pki/apiserver-etcd-client.crt, keyFile: $pki/apiserver-etcd-client.key}"
  else
    echo "local: {imageTag: $ETCD_TAG}"
  fi
}

# One member, on a machine that is no Node. Its CA's key stays there.
start_external_etcd() {
  local certificate node
  say "starting etcd"
  boot etcd "$ETCD_ADDRESS"
  for certificate in etcd-ca etcd-server apiserver-etcd-client; do
    run_kubeadm etcd init phase certs "$certificate" --kubernetes-version "v$K8S"
  done
  in_node etcd tee /etc/systemd/system/external-etcd.service <"$HERE/external-etcd.service" >/dev/null
  in_node etcd systemctl --quiet disable --now kubelet
  in_node etcd systemctl --quiet enable --now external-etcd
  for node in $(nodes); do
    [[ $node == cp* ]] || continue
    in_node "$node" mkdir -p "$(etcd_client_folder)"
    in_node etcd tar -cC /etc/kubernetes/pki/ etcd/ca.crt apiserver-etcd-client.{crt,key} | in_node "$node" tar -xC "$(etcd_client_folder)"
  done
}
