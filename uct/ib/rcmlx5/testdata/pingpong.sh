#!/usr/bin/env bash
# Runs rdma-core's ping-pong programs, each side in a process of its own. Under
# softnic, that checks the NIC with code that shares nothing with gocx.
# The servers listen on every address, so run it in a new network namespace.
set -euo pipefail
ip link set lo up

pingpong() {
	timeout 30 "$@" -d mlx5_0 >/dev/null &
	local server=$!
	until [[ $(ss -Htln) ]]; do kill -0 "$server" && sleep 0.01 || return; done
	# With -c they report wrong data, but still succeed.
	timeout 30 "$@" -d mlx5_1 127.0.0.1 | awk '/iters in/ { ran = 1 } /invalid/ { print; bad = 1 } END { exit bad || !ran }'
	wait "$server"
	echo "ok  $*"
}

# 520 iterations empty the receive queue, which holds 500.
for program in ibv_rc_pingpong ibv_srq_pingpong; do
	for events in '' -e; do
		# Scattered into the completion, inline, and several packets.
		for size in 8 100 20000; do
			pingpong $program -c -n 520 -s $size $events
		done
	done
done
pingpong ibv_rc_pingpong -c -n 520 -s 8 -N
MLX5_CQE_SIZE=128 pingpong ibv_srq_pingpong -c -n 520 -s 64 -e
