#!/usr/bin/env bash
# A one-node Slurm on loopback, with its own configuration, for the tests. Run it as root, with
# Debian's slurmctld, slurmd, slurm-client and munge installed.
#
#   scripts/local_slurm.sh start FOLDER && export SLURM_CONF=FOLDER/slurm.conf
#   scripts/local_slurm.sh stop FOLDER
set -euo pipefail
action=${1:?start or stop}
folder=$(realpath -m "${2:?a folder for the cluster}")
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

stop() {
  timeout 10 scancel --partition=local 2>/dev/null || true
  for daemon in slurmd slurmctld munged; do
    [ -f "$folder/$daemon.pid" ] && kill "$(cat "$folder/$daemon.pid")" 2>/dev/null || true
  done
}

start() {
  mkdir -p "$folder/state" "$folder/spool"
  chmod 755 "$folder"
  (umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
  munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" --seed-file="$folder/munge.seed"
  host=$(hostname -s)
  cat >"$SLURM_CONF" <<CONF
ClusterName=igmstan
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=local NodeHostname=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=local Nodes=local Default=YES MaxTime=INFINITE State=UP
CONF
  slurmctld
  slurmd -N local
  for _ in $(seq 60); do
    [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ] && return
    sleep 1
  done
  tail "$folder"/*.log >&2
  stop
  exit 1
}

case $action in
  start | stop) "$action" ;;
  *) echo "usage: $0 start|stop FOLDER" >&2 && exit 2 ;;
esac
