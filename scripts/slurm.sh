#!/bin/sh
# Starts a one-node Slurm cluster for the duration of one command. It requires root, and Debian's
# slurm-wlm, munge and iproute2:
#
#   scripts/slurm.sh             checks that a sweep on Slurm gives the metrics of a serial one
#   scripts/slurm.sh COMMAND...  runs any command with the cluster available
#
# The cluster has its own MUNGE key, PID namespace and loopback-only network namespace, so it is
# isolated from any existing Slurm installation and terminates with the script.
set -eu

if [ $$ != 1 ]; then
    for program in slurmctld slurmd munged mungekey ip unshare; do
        command -v $program >/dev/null ||
            { echo "$program is missing: apt-get install slurm-wlm munge iproute2" >&2; exit 2; }
    done
    [ "$(id -u)" = 0 ] || { echo "slurmd must run as root" >&2; exit 2; }
    exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

hostname localhost
ip link set lo up
# The resolver gives Slurm no address on a machine whose only one is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

work_directory=$(mktemp -d)
daemon_pids=
trap 'kill $daemon_pids 2>/dev/null; wait; rm -rf "$work_directory"' EXIT
trap 'exit 130' INT TERM
chmod 755 "$work_directory"
mkdir "$work_directory/state" "$work_directory/spool"

export SLURM_CONF="$work_directory/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=persid
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work_directory/munge.socket
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldPidFile=$work_directory/slurmctld.pid
SlurmdPidFile=$work_directory/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(getconf _NPROCESSORS_ONLN)
PartitionName=main Nodes=localhost Default=YES State=UP
CONF

wait_until() {
    for _ in $(seq 60); do eval "$1" && return; sleep 0.5; done
    echo "Slurm did not start:" >&2
    tail -n 15 "$work_directory"/*.log >&2
    exit 2
}
mungekey --create --keyfile "$work_directory/munge.key"
munged --foreground --key-file "$work_directory/munge.key" --socket "$work_directory/munge.socket" \
    --pid-file "$work_directory/munged.pid" --seed-file "$work_directory/munge.seed" >"$work_directory/munged.log" 2>&1 &
daemon_pids=$!
wait_until '[ -S "$work_directory/munge.socket" ]'
for daemon in slurmctld slurmd; do
    $daemon -D >"$work_directory/$daemon.log" 2>&1 &
    daemon_pids="$! $daemon_pids"
done
wait_until '[ "$(sinfo --noheader --format %T 2>/dev/null)" = idle ]'

if [ $# -gt 0 ]; then
    "$@"
    exit
fi

cd "$(dirname "$0")/.."
run_sweep() {
    # Some jobs are expected to fail, which gives status 2.
    "${VENV:-.venv}/bin/python" train.py -m "$@" || [ $? = 2 ]
}
run_sweep experiment=brno_gmm dataset.people=3,4,1 hydra.sweep.dir="$work_directory/serial"
run_sweep experiment=brno_gmm dataset.people=3,4,1 hydra.sweep.dir="$work_directory/slurm" hydra/launcher=submitit_slurm
for job in 0 1; do cmp "$work_directory/serial/$job/metrics.json" "$work_directory/slurm/$job/metrics.json"; done
grep -q '"failed"' "$work_directory/slurm/2/run.json"

run_sweep --config-dir tests/launch/conf plugin=tests/launch/toy_model.py model=toy model.fault=kill,none \
    calibration=none dataset.voices=false hydra.sweep.dir="$work_directory/killed" hydra/launcher=submitit_slurm
grep -q '"failed"' "$work_directory/killed/0/run.json"
grep -q '"finished"' "$work_directory/killed/1/run.json"
echo "Slurm matched the serial metrics, and neither a failed nor a killed job stopped the others."
