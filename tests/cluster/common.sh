# What cluster.sh and node.sh share. It is sourced.
export STATE=${STATE:-/tmp/test-cluster} TOOLS_DIR=${TOOLS_DIR:-/tmp/nodeplug-tools}
export RUNTIME=${RUNTIME:-containerd-2}
export PATH=$TOOLS_DIR/conda/bin:$TOOLS_DIR/debian/usr/bin:$TOOLS_DIR/debian/bin:$PATH:/usr/sbin:/sbin
HERE=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
S=$STATE

die() { echo "test cluster: $*" >&2; exit 1; }

await() { # SECONDS CMD...
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do ((SECONDS < end)) || die "timed out: $* (logs in $S/log)"; sleep 0.2; done
}

# Starts a program that outlasts the command. Its log and its process ID are kept under NAME.
spawn() { local name=$1; shift; setsid "$@" >>"$S/log/$name.log" 2>&1 </dev/null & echo $! >"$S/$name.pid"; }

stop() { # NAME [SIGNAL]
  local pid; pid=$(<"$S/$1.pid")
  kill "-${2:-TERM}" "$pid"
  await 30 test ! -e "/proc/$pid"
}

# Makes a child of each of the caller's own cgroups, so that the caller's limits still apply, and prints them.
make_cgroups() { # NAME
  local controllers path parent
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}; parent=/sys/fs/cgroup/${controllers:-unified}${path%/}
    mkdir "$parent/$1"; echo "$parent/$1"
    if [[ $controllers == cpuset ]]; then
      cat "$parent/cpuset.cpus" >"$parent/$1/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/$1/cpuset.mems"
    fi
  done </proc/self/cgroup
}

# These take a file that has what make_cgroups printed.
join_cgroups() { local cgroup; while read -r cgroup; do echo $$ >"$cgroup/cgroup.procs"; done <"$1"; }
remove_cgroups() {
  local cgroup
  while read -r cgroup; do [[ ! -d $cgroup ]] || await 10 find "$cgroup" -depth -type d -delete; done <"$1"
}
