#!/usr/bin/env bash
# draining.sh COMMAND...: runs a server, and passes SIGTERM on only once it has stopped working.
# tensorflow_model_server has no handler, so the signal would cut off the requests under way.
# It counts as idle after a second in which it used next to no processor time.
set -u
patience=25  # seconds; keep it within the grace periods in compose.yaml and kubernetes.yaml

ticks() {  # hundredths of a second that the server has computed
  local stat fields
  read -r stat 2>/dev/null <"/proc/$server/stat" || return
  read -ra fields <<<"${stat##*) }"
  echo $((fields[11] + fields[12]))
}

drain() {
  trap '' TERM INT
  local before after
  after=$(ticks)
  for ((; patience > 0; patience--)); do
    before=$after
    sleep 1
    after=$(ticks) || break
    ((after - before > 2)) || break
  done
  kill -TERM "$server" 2>/dev/null
  wait "$server"
  exit 0
}

"$@" &
server=$!
trap drain TERM INT
wait "$server"
