#!/bin/sh
# Drains this node when gpufacts finds a fault. In slurm.conf:
#   HealthCheckProgram=/etc/slurm/slurm-health-check.sh
#   HealthCheckInterval=300
# Slurm gives this program almost no environment, so name the folder that holds gpufacts.
PATH=$PATH:/usr/local/bin:/usr/bin

# Slurm kills this program's process group after 60 s, and a hung driver takes longer to prove.
# In a session of its own the check goes on, and still drains the node.
if [ "$1" != --detached ]; then
    setsid --wait sh "$0" --detached
    exit
fi

node=$(scontrol show node "$SLURMD_NODENAME")
# Keep the reason that a drained node already has.
printf '%s\n' "$node" | grep -q ' State=[^ ]*DRAIN' && exit 0

# Add up the node's GPUs in a line such as Gres=gpu:a100:2(S:0),gpu:t4:1. Slurm counts MIG slices,
# with types such as 1g.10gb, where gpufacts counts physical GPUs, so such a node gives no count.
gpus=$(printf '%s\n' "$node" | sed -n 's/^ *Gres=//p' | sed 's/([^)]*)//g' | tr , '\n' | awk -F: '
    $1 == "gpu" { count += $NF }
    $1 == "gpu" && $2 ~ /[0-9]g\.[0-9]+gb/ { has_slices = 1 }
    END { if (count && !has_slices) print count }')

# Add your site's options here, such as --ignore power_limit.
report=$(gpufacts check ${gpus:+--expect-gpus "$gpus"})
status=$?
# Only status 1 is a fault. Python also exits 1 if it cannot start gpufacts, but prints no report.
[ "$status" = 1 ] && [ -n "$report" ] || exit "$status"
reason=$(printf '%s\n' "$report" | head -n 1)
exec scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="gpufacts: $reason"
