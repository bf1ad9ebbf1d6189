# shellcheck shell=bash
# Servers on the lab's network, for nodes to fetch from. They end with the cluster.

FILES_PORT=8480

# start_server PORT COMMAND...: unless it runs already.
start_server() {
  local name=server-$1
  if pid_in_namespace "$STATE/$name.pid" "$HUB" >/dev/null; then return; fi
  detach "$STATE/$name.log" nsenter --net="/run/netns/$HUB" "${@:2}"
  echo $! >"$STATE/$name.pid"
  wait_for 30 listens "$1"
}

# Prints the URL of $STATE/releases.
serve_files() {
  start_server "$FILES_PORT" python3 -m http.server --bind "$NET.1" --directory "$STATE/releases" "$FILES_PORT"
  echo "http://$NET.1:$FILES_PORT"
}

# serve_file NAME: serves standard input, and prints its URL.
serve_file() {
  mkdir -p "$STATE/releases"
  cat >"$STATE/releases/$1"
  echo "$(serve_files)/$1"
}

# serve_registry PORT [USER:PASSWORD]: prints the private CA that vouches for it.
serve_registry() {
  local folder=$STATE/registry
  if [[ ! -e $folder/server.pem ]]; then
    mkdir -p "$folder"
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    "${new[@]}" -subj /CN=registry-ca -keyout "$folder/ca.key" -out "$folder/ca.crt" 2>/dev/null
    "${new[@]}" -subj /CN=registry -CA "$folder/ca.crt" -CAkey "$folder/ca.key" -keyout "$folder/key" -out "$folder/crt" \
      -addext "subjectAltName=IP:$NET.1" -addext basicConstraints=CA:FALSE 2>/dev/null
    cat "$folder/key" "$folder/crt" >"$folder/server.pem"
  fi
  start_server "$1" python3 "$HERE/registry.py" "$TOOLS/images/pause.tar" "$NET.1" "$1" "$folder/server.pem" "${@:2}"
  cat "$folder/ca.crt"
}
