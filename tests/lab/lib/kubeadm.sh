# shellcheck shell=bash
# Turns booted nodes into a cluster.

# build_cluster CONTROL_PLANES WORKERS
build_cluster() {
  local i node pid planes=() workers=() joining=() join key
  start_network
  say "booting the nodes"
  for ((i = 1; i <= $1; i++)); do
    planes+=("cp$i")
    boot "cp$i" "$NET.1$i"
  done
  for ((i = 1; i <= $2; i++)); do
    workers+=("w$i")
    boot "w$i" "$NET.$((100 + i))"
  done
  shape_before_init

  say "kubeadm init"
  kubeadm_config | in_node cp1 tee /root/kubeadm.yaml >/dev/null
  run_kubeadm cp1 init --config /root/kubeadm.yaml --upload-certs
  (umask 077 && in_node cp1 cat /etc/kubernetes/admin.conf >"$STATE/admin.conf")
  adapt_corefile

  read -ra join < <(in_node cp1 kubeadm token create --print-join-command)
  join=("${join[@]:1}" --ignore-preflight-errors=SystemVerification)
  key=$(grep -A1 'Using certificate key' "$STATE/nodes/cp1/kubeadm.log" | tail -n 1)
  for node in "${workers[@]}"; do
    say "joining $node"
    run_kubeadm "$node" "${join[@]}" --node-name "$(node_name "$node")" &
    joining+=($!)
  done
  # etcd takes one new member at a time.
  for node in "${planes[@]:1}"; do
    say "joining $node"
    run_kubeadm "$node" "${join[@]}" --node-name "$(node_name "$node")" --control-plane --certificate-key "$key"
  done
  for pid in "${joining[@]}"; do wait "$pid"; done
  for node in "${planes[@]}" "${workers[@]}"; do shape_member "$node"; done
  if is_shaped installer; then rename_dns_service; fi

  kube wait --for=condition=Ready nodes --all --timeout=180s >/dev/null
  kube -n kube-system rollout status deployment/coredns --timeout=180s >/dev/null
  kube -n kube-system rollout status daemonset/kube-proxy --timeout=180s >/dev/null
  # A node turns Ready before its static pods show up, and a test must not take their start for a restart.
  for node in "${planes[@]}"; do
    wait_for 180 kube -n kube-system get pods kube-{apiserver,controller-manager,scheduler}-"$(node_name "$node")"
  done
  kube -n kube-system wait --for=condition=Ready pods -l tier=control-plane --timeout=180s >/dev/null
}

kubeadm_config() {
  K8S=$K8S NODE_NAME=$(node_name cp1) ENDPOINT=$(endpoint) ETCD=$(etcd_section) COREDNS_VERSION=$COREDNS_VERSION \
    CGROUP_DRIVER=$(cgroup_driver) PKI=$(certificates_folder) \
    EXTRA=${LAB_KUBEADM_EXTRA:-} python3 -c \
    'import os, string, sys; print(string.Template(sys.stdin.read()).substitute(os.environ))' <"$HERE/kubeadm.yaml"
}

run_kubeadm() {
  local log=$STATE/nodes/$1/kubeadm.log variables=()
  # kubeadm copies these into the static pods and kube-proxy.
  if is_shaped named-endpoint; then variables=("${PROXY_VARIABLES[@]}"); fi
  in_node "$1" env "${variables[@]}" kubeadm "${@:2}" >"$log" 2>&1 && return
  # The teardown that follows deletes the logs.
  in_node "$1" journalctl -q -n 10 -u kubelet >&2 || true
  tail -n 20 "$log" >&2
  die "kubeadm $2 failed on $1"
}

# join_node NODE [KUBEADM_ARGS...]: a token and uploaded certificates expire, so each join gets its own.
join_node() {
  local sponsor join key
  running "$1" || die "node '$1' is off"
  sponsor=$(other_control_plane "$1") || die "no other control-plane node is running"
  read -ra join < <(in_node "$sponsor" kubeadm token create --print-join-command)
  if [[ $1 == cp* ]]; then
    key=$(in_node "$sponsor" kubeadm certs certificate-key)
    kube -n kube-system get configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' |
      in_node "$sponsor" tee /root/upload.yaml >/dev/null
    printf -- '---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ncertificateKey: "%s"\n' "$key" |
      in_node "$sponsor" tee -a /root/upload.yaml >/dev/null
    run_kubeadm "$sponsor" init phase upload-certs --upload-certs --config /root/upload.yaml
    join+=(--control-plane --certificate-key "$key")
  fi
  run_kubeadm "$1" "${join[@]:1}" --node-name "$(node_name "$1")" --ignore-preflight-errors=SystemVerification "${@:2}"
  shape_member "$1"
}

other_control_plane() {
  local node
  for node in $(nodes); do
    if [[ $node != "$1" ]] && running "$node" && in_node "$node" test -e /etc/kubernetes/admin.conf; then
      echo "$node"
      return
    fi
  done
  return 1
}

# upgrade_node NODE KUBEADM_UPGRADE_ARGS...
upgrade_node() {
  run_kubeadm "$1" upgrade "${@:2}" --ignore-preflight-errors=SystemVerification
  cat "$STATE/nodes/$1/kubeadm.log"
  # The last control-plane node to be upgraded may write kubeadm's own Corefile again.
  adapt_corefile
}

# This CoreDNS predates the cache plugin's "disable" option.
adapt_corefile() {
  local stored unknown='^ +disable (success|denial)'
  wait_for 60 kube -n kube-system get configmap coredns
  stored=$(kube -n kube-system get configmap coredns -o yaml)
  grep -qE "$unknown" <<<"$stored" || return 0
  grep -vE "$unknown" <<<"$stored" | kube replace -f - >/dev/null
  kube -n kube-system delete pods -l k8s-app=kube-dns --wait=false >/dev/null
}
