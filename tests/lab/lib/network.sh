# shellcheck shell=bash
# The cluster's network: a bridge and a load balancer in a namespace of their own, with no uplink.

MAX_CONTROL_PLANES=5

start_network() {
  ip netns add "$HUB"
  ip -n "$HUB" link add br0 type bridge
  # A bridge otherwise borrows a port's MAC address, which would change when that node is unplugged.
  ip -n "$HUB" link set br0 address 02:00:0a:4d:00:01 up
  ip -n "$HUB" addr add "$NET.1/24" dev br0
  ip -n "$HUB" link set lo up
  ip netns exec "$HUB" sysctl -qw net.ipv4.ip_forward=1
  is_shaped floating-address || start_load_balancer
}

start_load_balancer() {
  local i libraries=$LAB/haproxy/usr/lib/x86_64-linux-gnu
  {
    cat "$HERE/haproxy.cfg"
    for ((i = 1; i <= MAX_CONTROL_PLANES; i++)); do
      echo "  server cp$i $NET.1$i:6443 check check-ssl verify none inter 1s fall 2 rise 2"
    done
  } >"$STATE/haproxy.cfg"
  detach "$STATE/haproxy.log" nsenter --net="/run/netns/$HUB" env -i OPENSSL_CONF=/dev/null \
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$LAB/haproxy/usr/sbin/haproxy" -db -f "$STATE/haproxy.cfg"
  echo $! >"$STATE/haproxy.pid"
  wait_for 30 listens 6443
}

listens() { [[ -n $(ss -N "$HUB" -Hltn "sport = $1") ]]; }

stop_network() {
  local pid server
  for server in "$STATE/haproxy.pid" "$STATE"/server-*.pid; do
    if pid=$(pid_in_namespace "$server" "$HUB"); then kill -9 "$pid"; fi
  done
  delete_namespace "$HUB"
}

# A PID file can outlive its process, for one across a reboot. The namespace shows that the PID is still ours.
pid_in_namespace() {
  local pid
  [[ -s $1 ]] && read -r pid <"$1" && [[ /proc/$pid/ns/net -ef /run/netns/$2 ]] && echo "$pid"
}

delete_namespace() { [[ ! -e /run/netns/$1 ]] || ip netns del "$1"; }

# connect NODE ADDRESS
connect() {
  local namespace=$NAME-$1
  ip netns add "$namespace"
  ip -n "$HUB" link add name "$1" type veth peer name eth0 netns "$namespace"
  plug "$1"
  ip -n "$namespace" addr add "$2/24" dev eth0
  # Follows from the address, so that a machine which replaces another meets no stale ARP entries.
  ip -n "$namespace" link set eth0 address "$(printf '02:00:0a:4d:00:%02x' "${2##*.}")" up
  ip -n "$namespace" link set lo up
  ip -n "$namespace" route add default via "$NET.1"
  ip -n "$HUB" route add "10.244.${2##*.}.0/24" via "$2"
  ip netns exec "$namespace" sysctl -qw net.ipv4.ip_forward=1
}

# disconnect NODE ADDRESS: the kernel would remove the link with the namespace, but only some time later.
disconnect() {
  ip -n "$HUB" route del "10.244.${2##*.}.0/24"
  ip -n "$HUB" link del "$1"
  delete_namespace "$NAME-$1"
}

# The link stays up and packets vanish, as in a real partition.
unplug() { ip -n "$HUB" link set dev "$1" nomaster; }
plug() { ip -n "$HUB" link set dev "$1" master br0 up; }
