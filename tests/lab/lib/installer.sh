# shellcheck shell=bash
# The shape `installer`: a node's folders, kubelet unit and DNS Service are laid out as Kubespray has them.

# lay_out_as_installer ROOT
lay_out_as_installer() {
  mkdir -p "$1/usr/local/bin" "$1/etc/kubernetes/ssl"
  ln -s ssl "$1/etc/kubernetes/pki"
  mv "$1"/usr/bin/kube{adm,let,ctl} "$1/usr/local/bin/"
  sed -i 's|/usr/bin/kubelet|/usr/local/bin/kubelet|' "$1"/etc/systemd/system/kubelet.service{,.d/10-kubeadm.conf}
}

# The installer gives the kubelet a configuration and flags of its own, and none of kubeadm's.
run_kubelet_as_installer() {
  in_node "$1" tee /etc/systemd/system/kubelet.service <"$HERE/installer/kubelet.service" >/dev/null
  sed "s/@NAME@/$(node_name "$1")/" "$HERE/installer/kubelet.env" | in_node "$1" tee /etc/kubernetes/kubelet.env >/dev/null
  if [[ $1 == cp* ]]; then kubeadm_config | in_node "$1" tee /etc/kubernetes/kubeadm-config.yaml >/dev/null; fi
  in_node "$1" sh -ec 'cp /var/lib/kubelet/config.yaml /etc/kubernetes/kubelet-config.yaml
    rm -r /etc/systemd/system/kubelet.service.d; systemctl daemon-reload; systemctl restart kubelet'
}

rename_dns_service() {
  local renamed
  renamed=$(kube -n kube-system get service kube-dns -o json | jq '.metadata |= {name: "coredns", namespace, labels}')
  kube -n kube-system delete service kube-dns >/dev/null
  kube create -f - <<<"$renamed" >/dev/null
}
