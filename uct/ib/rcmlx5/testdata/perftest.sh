#!/usr/bin/env bash
# perftest.sh GOCX checks every byte of each kind of transfer between two processes,
# for each pairing of the two transports. Run it under softnic, in a new network namespace.
set -euo pipefail
gocx=$1
ip link set lo up

batch=$(mktemp) && trap 'rm -f "$batch"' EXIT
cat >"$batch" <<'BATCH'
short     -t tag_bw -s 8 -n 5000
inline    -t tag_lat -s 140 -n 200
parked    -t tag_lat -s 8 -n 200 -E sleep
locked    -t tag_bw -s 5000 -n 1000 -M multi
long      -t tag_bw -s 4m -n 20 -O 4
active    -t ucp_am_bw -s 100k -n 100
stream    -t stream_bw -s 30k -n 200
put       -t ucp_put_bw -s 64k -n 200
get       -t ucp_get -s 24 -n 200
fadd      -t ucp_fadd -n 200
BATCH

for pairing in 'rc_mlx5 rc_mlx5' 'rc_mlx5 rc_verbs' 'rc_verbs rc_mlx5'; do
	read -r server client <<<"$pairing"
	GOCX_TLS=$server timeout 60 "$gocx" perftest --bind 127.0.0.1 >/dev/null &
	until [[ $(ss -Htln) ]]; do kill -0 $! && sleep 0.01 || exit; done
	GOCX_TLS=$client timeout 60 "$gocx" perftest 127.0.0.1 -b "$batch" -V -w 10 -f >/dev/null
	wait $!
	echo "ok  gocx perftest -V, from $client to $server"
done
