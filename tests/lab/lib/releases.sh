# shellcheck shell=bash
# Stands in for Kubernetes' registry and downloads, for an upgrade.

# serve_release VERSION: prints the base URL. A test may edit the files under $STATE/releases.
serve_release() {
  local node program folder
  use_version "${1#v}"
  prepare >&2
  folder=$STATE/releases/v$K8S/bin/linux/amd64
  mkdir -p "$folder"
  for program in kubeadm kubelet kubectl; do
    ln -sf "$TOOLS/bin/$program" "$folder/$program"
    sha256sum <"$TOOLS/bin/$program" | head -c 64 >"$folder/$program.sha256"
  done
  for node in $(nodes); do
    if running "$node"; then import_new "$node" "$TOOLS"/images/*.tar; fi
  done
  serve_files
}

# For a node that was off, or did not exist, when they were served.
import_releases() (
  local release
  for release in "$STATE"/releases/v*; do
    [[ -d $release ]] || continue
    use_version "${release##*/v}"
    import_new "$1" "$TOOLS"/images/*.tar
  done
)
