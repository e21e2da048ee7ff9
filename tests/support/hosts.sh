#!/bin/bash
# Usage: hosts.sh COMMAND...
# Runs a command where mpirun finds three hosts: ash, birch and cedar. Each is a network namespace
# with a host name of its own, and eth0 and eth1 on two bridges. cedar also has an eth2 that leads nowhere.
# All of this lies inside one more namespace, which disappears when the command ends.
set -euo pipefail
self=$(realpath "$0")

case ${GPUCOLL_HOSTS_STAGE:-outside} in
  outside)
    as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    GPUCOLL_HOSTS_STAGE=building exec unshare "${as_root[@]}" --net --mount "$self" "$@"
    ;;
  building)
    mount -t tmpfs none /run
    ip link set lo up
    for net in 0 1; do ip link add "eth$net" up type bridge; done
    ip address add 10.0.0.1/24 dev eth0
    number=1
    for host in ash birch cedar; do
      ((++number))
      ip netns add "$host"
      ip -n "$host" link set lo up
      for net in 0 1; do
        ip link add "$host$net" up master "eth$net" type veth peer "eth$net" netns "$host"
        ip -n "$host" address add "10.0.$net.$number/24" dev "eth$net"
        ip -n "$host" link set "eth$net" up
        # A recent UCX connects an interface only to the networks that it has a route to.
        ip -n "$host" route add "10.0.$((1 - net)).0/24" dev "eth$net" metric 100
      done
    done
    ip -n cedar link add eth2 type veth peer nowhere
    ip -n cedar address add 10.9.9.9/24 dev eth2
    ip -n cedar link set eth2 up
    ip -n cedar link set nowhere up
    export OMPI_MCA_plm_rsh_agent=$self PRTE_MCA_plm_ssh_agent=$self
    export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
    export OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=eth0 UCX_NET_DEVICES=eth0,eth1
    # Otherwise each host would assume that it has all of this machine's cores to itself.
    export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
    GPUCOLL_HOSTS_STAGE=ready exec "$@"
    ;;
  ready)
    # mpirun calls this in place of ssh.
    # shellcheck disable=SC2016  # the inner shell expands them
    exec ip netns exec "$1" unshare --uts --ipc bash -c 'hostname "$0" && eval "$*"' "$@"
    ;;
esac
