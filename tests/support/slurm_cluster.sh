#!/bin/sh
# Usage: slurm_cluster.sh FOLDER "NODE..." COMMAND...
# Starts a private Slurm with its files in FOLDER, and runs COMMAND against it. Run it as the first
# process of new network, PID and UTS namespaces: loopback is then the only network, and the daemons
# end when it does. EXTRA_CONF holds more lines for slurm.conf.
set -eu
folder=$1 nodes=$2
shift 2
[ $$ = 1 ] || { echo "Run this under unshare --net --uts --pid --fork." >&2; exit 2; }
ip link set lo up
# Slurm asks glibc with AI_ADDRCONFIG, which resolves nothing while 127.0.0.1 is the only address.
ip address add 127.0.0.2/8 dev lo
hostname localhost

export SLURM_CONF="$folder/slurm.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd-%n.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd-%n.log
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
PartitionName=all Nodes=ALL Default=YES State=UP
${EXTRA_CONF:-}
CONF
mkdir "$folder/state"
# Where EXTRA_CONF gives the nodes eight GPUs, Slurm wants a file for each.
for gpu in 0 1 2 3 4 5 6 7; do : > "$folder/gpu$gpu"; done
echo "Name=gpu File=$folder/gpu[0-7]" > "$folder/gres.conf"
port=17000
for node in $nodes; do
  port=$((port + 1))
  mkdir "$folder/spool-$node"
  echo "NodeName=$node NodeHostname=$node NodeAddr=127.0.0.1 Port=$port CPUs=1" >> "$SLURM_CONF"
done

mungekey --create --keyfile="$folder/munge.key"
# munged wants its socket's folder open to everyone; this one is for a single user.
munged --force --socket="$folder/munge.socket" --key-file="$folder/munge.key" --origin=127.0.0.1 \
  --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
slurmctld
for node in $nodes; do
  # Each node has its own host name, as on a real cluster.
  unshare --uts sh -c 'hostname "$0" && exec slurmd -N "$0"' "$node"
done
timeout 30 sh -c 'until [ "$(sinfo --noheader --format=%T)" = idle ]; do sleep 0.2; done'
"$@"
