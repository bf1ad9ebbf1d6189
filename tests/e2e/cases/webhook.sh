#!/usr/bin/env bash
# An admission webhook that admits everything. It uses what a lab node has: openssl for TLS, and one pipe each way.
set -u
export LC_ALL=C
cd /srv/webhook || exit
trap 'exit 0' TERM

coproc openssl s_server -quiet -accept 443 -cert certificate -key key
length=0
while IFS= read -r line; do
  [[ ! $line =~ ^Content-Length:\ ([0-9]+) ]] || length=${BASH_REMATCH[1]}
  [[ $line == $'\r' ]] || continue
  read -rN "$length" review
  [[ $review =~ \"uid\":(\"[^\"]*\") ]] || continue
  answer='{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", '
  answer+="\"response\": {\"uid\": ${BASH_REMATCH[1]}, \"allowed\": true}}"
  # It serves one connection at a time, so none may stay open.
  printf 'HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s' "${#answer}" "$answer"
  touch asked
done <&"${COPROC[0]}" >&"${COPROC[1]}"
