#!/usr/bin/env bash
# One run across two hosts, which are network namespaces joined by a cable and by nothing else.
# Needs the ray extra, `ip`, and the right to make namespaces. Arguments replace the experiment:
#
#   benchmarks/two_hosts.sh [--env CartPole-v1 --steps 5000 ...]
set -euo pipefail

if [ $$ != 1 ]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  # With its own process ids, everything that the script starts ends when it does.
  WORK=$work unshare --map-root-user --net --uts --pid --mount-proc --kill-child "$0" "$@"
  exit
fi
[ $# -gt 0 ] || set -- "$(dirname "$0")/../systems/diayn_distributed.toml"

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN HOME=$WORK
# A head that finds this file does not ask cloud metadata addresses where it is running.
echo '{}' >"$HOME/ray_bootstrap_config.yaml"

# Waits until a command succeeds, for as long as the process with the given id lives.
await() {
  local process=$1
  shift
  until "$@" 2>/dev/null; do
    kill -0 "$process" 2>/dev/null || { cat "$WORK"/*.log >&2; exit 1; }
    sleep 0.2
  done
}

unshare --net --uts sh -c 'hostname second && touch "$WORK/second" && exec sleep infinity' &
second=$!
await $second test -e "$WORK/second"
on_second() { nsenter --target $second --net --uts "$@"; }
hostname first
ip link add cable type veth peer name cable netns $second
plug='ip link set lo up && ip address add $0/24 dev cable && ip link set cable up'
sh -c "$plug" 10.0.0.1
on_second sh -c "$plug" 10.0.0.2

node=(ray start --block --num-cpus 1 --object-store-memory 200000000)
"${node[@]}" --node-ip-address 10.0.0.1 --head --port 6379 --include-dashboard false \
  --disable-usage-stats --temp-dir "$WORK/ray" >"$WORK/first.log" 2>&1 &
await $! grep -q 'Ray runtime started' "$WORK/first.log"
on_second "${node[@]}" --node-ip-address 10.0.0.2 --address 10.0.0.1:6379 >"$WORK/second.log" 2>&1 &
await $! grep -q 'Ray runtime started' "$WORK/second.log"

python -m mava_ext train "$@" --launcher ray --actors 2 --address 10.0.0.1:6379 \
  --out "$WORK/run" 2>&1 | tee "$WORK/train.log"

for host in first second; do
  grep -q "^Actor .* on $host\.$" "$WORK/train.log" || { echo "No actor ran on $host." >&2; exit 1; }
done
awk '$1 == "cable:" { print "Actors ran on both hosts. The learner received", $2, "bytes from the second." }' /proc/net/dev
