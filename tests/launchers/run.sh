#!/bin/sh
# Usage: tests/launchers/run.sh COMMAND...
#
# Runs the command beside a Slurm cluster of one node. Both live in namespaces of their own, whose only
# network is loopback and whose processes all end with the command. It needs root, and from Debian:
# slurmctld, slurmd, slurm-client, munge and iproute2.
set -eu

if [ $$ != 1 ]; then
  exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo finds no address for Slurm

cluster=$(mktemp -d)
trap 'rm -rf "$cluster"' EXIT
chmod 755 "$cluster"
mungekey --create --keyfile "$cluster/key"
munged --force --key-file "$cluster/key" --socket "$cluster/munge" --pid-file "$cluster/munged.pid" \
  --log-file "$cluster/munged.log" --seed-file "$cluster/seed"

export SLURM_CONF="$cluster/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$cluster/munge
SlurmUser=root
StateSaveLocation=$cluster/state
SlurmdSpoolDir=$cluster/spool
SlurmctldPidFile=$cluster/slurmctld.pid
SlurmdPidFile=$cluster/slurmd.pid
SlurmctldLogFile=$cluster/slurmctld.log
SlurmdLogFile=$cluster/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES
END
slurmctld
slurmd
timeout 120 srun --quiet true || {
  cat "$cluster"/slurm*.log >&2
  exit 1
}

PROFLENS_TEST_LAUNCHERS=1 "$@"
