# shellcheck shell=bash
# Messages, waiting, locks and background processes.

say() { printf '[%3ds] %s\n' "$SECONDS" "$*" >&2; }

die() {
  echo "lab: $*" >&2
  exit 1
}

# wait_for SECONDS COMMAND...: slows down after a few tries, which would otherwise starve what they wait for.
wait_for() {
  local deadline=$((SECONDS + $1)) tries=0
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for: $*"
    if ((++tries < 4)); then sleep 0.1; else sleep 0.7; fi
  done
}

# locked NAME COMMAND...: clusters share the cache and may start together.
locked() (
  exec 9>"$LAB/$1.lock"
  flock 9
  "${@:2}"
)

# Prints PID:START_TIME, which a later process with the same PID does not share. Fails once the process has ended.
identity() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]:-X} != [ZX] ]] && echo "$1:${fields[19]}"
}

alive() { [[ $(identity "${1%:*}") == "$1" ]]; }
ended() { ! identity "$1" >/dev/null; }

# detach LOG COMMAND...: keeps none of the caller's files or signals, so a caller that reads our output sees it end.
detach() {
  (
    cd / || exit
    for fd in "/proc/$BASHPID/fd/"*; do
      fd=${fd##*/}
      ((fd <= 2)) || exec {fd}>&-
    done
    exec setsid "${@:2}"
  ) </dev/null >"$1" 2>&1 &
  disown
}
