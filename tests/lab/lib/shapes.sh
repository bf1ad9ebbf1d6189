# shellcheck shell=bash
# The ways in which a cluster can differ from kubeadm's usual one: the words of LAB_SHAPE.

ETCD_ADDRESS=$NET.5
{ read -r SHAPE <"$STATE/shape"; } 2>/dev/null || SHAPE=${LAB_SHAPE:-}

is_shaped() { [[ ,$SHAPE, == *",$1,"* ]]; }

# check_shape CONTROL_PLANES
check_shape() {
  local word='(external-etcd|no-endpoint|long-names)'
  [[ $SHAPE =~ ^($word(,$word)*)?$ ]] || die "LAB_SHAPE is a comma-separated list of external-etcd, no-endpoint and long-names"
  if is_shaped no-endpoint && (($1 > 1)); then
    die "kubeadm allows only one control-plane node without a controlPlaneEndpoint"
  fi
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

etcd_section() {
  local pki=/etc/kubernetes/pki
  if is_shaped external-etcd; then
    echo "external: {endpoints: ['https://$ETCD_ADDRESS:2379'], caFile: $pki/etcd/ca.crt," \
      "certFile: $pki/apiserver-etcd-client.crt, keyFile: $pki/apiserver-etcd-client.key}"
  else
    echo "local: {imageTag: $ETCD_TAG}"
  fi
}

# One member, on a machine that is no Node. Its CA's key stays there.
start_external_etcd() {
  local certificate
  say "starting etcd"
  boot etcd "$ETCD_ADDRESS"
  for certificate in etcd-ca etcd-server apiserver-etcd-client; do
    run_kubeadm etcd init phase certs "$certificate" --kubernetes-version "v$K8S"
  done
  in_node etcd tee /etc/systemd/system/external-etcd.service <"$HERE/external-etcd.service" >/dev/null
  in_node etcd systemctl --quiet disable --now kubelet
  in_node etcd systemctl --quiet enable --now external-etcd
  in_node etcd tar -cC /etc kubernetes/pki/{etcd/ca.crt,apiserver-etcd-client.{crt,key}} | in_node cp1 tar -xC /etc
}
