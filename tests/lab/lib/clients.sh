# shellcheck shell=bash
# Runs kubectl, helm and other clients apart from the user's own clusters and folders.

# isolate KUBECONFIG FOLDER
isolate() {
  unset "${!HELM_@}" "${!KUBERNETES_@}"
  export KUBECONFIG=$1 KUBECACHEDIR=$2/kubectl KUBERC=off PATH=$TOOLS/bin:$PATH:$HERE
  export HELM_CACHE_HOME=$2/helm/cache HELM_CONFIG_HOME=$2/helm/config HELM_DATA_HOME=$2/helm/data
}

exec_on_network() {
  isolate "$STATE/admin.conf" "$STATE/home"
  if is_shaped named-endpoint; then
    # `ip netns exec` gives the command mounts of its own.
    # shellcheck disable=SC2016 # the inner shell expands them
    exec ip netns exec "$HUB" env "${PROXY_VARIABLES[@]}" sh -ec 'mount --bind "$0" /etc/hosts; exec "$@"' "$STATE/hosts" "$@"
  fi
  NO_PROXY='*' no_proxy='*' exec ip netns exec "$HUB" "$@"
}

kube() (HOME=$STATE/home exec_on_network kubectl "$@")

tool() {
  [[ $1 =~ ^(helm|kubectl|promtool|actionlint)$ ]] || die "the tools are helm, kubectl, promtool and actionlint, not '$1'"
  need_lab_folder
  need_tools "$1"
  isolate /dev/null "$LAB/home"
  # With an empty kubeconfig both would try whatever listens on localhost:8080. Nothing can listen on port 0.
  HOME=$LAB/home KUBERNETES_MASTER=http://127.0.0.1:0 exec "$@"
}
