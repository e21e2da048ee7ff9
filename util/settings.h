/* The settings that users can change. core/tuning/parameters.h parses their values. */
#ifndef GPUCOLL_UTIL_SETTINGS_H
#define GPUCOLL_UTIL_SETTINGS_H

enum gpucoll_backend { GPUCOLL_BACKEND_CUDA, GPUCOLL_BACKEND_CPU, GPUCOLL_BACKEND_GUARDED };

/* The collectives that have a blocking, a nonblocking and a persistent form. */
#define GPUCOLL_COLLECTIVES(X) \
  X(allgather)                 \
  X(allgatherv)                \
  X(allreduce)                 \
  X(alltoall)                  \
  X(alltoallv)                 \
  X(alltoallw)                 \
  X(barrier)                   \
  X(bcast)                     \
  X(exscan)                    \
  X(gather)                    \
  X(gatherv)                   \
  X(reduce)                    \
  X(reduce_scatter)            \
  X(reduce_scatter_block)      \
  X(scan)                      \
  X(scatter)                   \
  X(scatterv)                  \
  X(neighbor_allgather)        \
  X(neighbor_allgatherv)       \
  X(neighbor_alltoall)         \
  X(neighbor_alltoallv)        \
  X(neighbor_alltoallw)

#define GPUCOLL_ENUMERATOR(name) coll_##name,
enum gpucoll_collective { GPUCOLL_COLLECTIVES(GPUCOLL_ENUMERATOR) coll_reduce_local };
#undef GPUCOLL_ENUMERATOR

/* The values of coll_gpucoll_algorithm. core/algorithms/table.hpp says what each selects. */
#define GPUCOLL_ALGORITHMS(X)       \
  X(AUTO, auto)                     \
  X(RING, ring)                     \
  X(TREE, tree)                     \
  X(DIRECT, direct)                 \
  X(HIERARCHICAL, hierarchical)     \
  X(LOGARITHMIC, logarithmic)       \
  X(COLLNET_DIRECT, collnet_direct) \
  X(COLLNET_CHAIN, collnet_chain)   \
  X(NVLS, nvls)                     \
  X(NVLS_TREE, nvls_tree)           \
  X(ONE_SHOT, one_shot)             \
  X(TWO_SHOT, two_shot)             \
  X(ZERO_COPY, zero_copy)           \
  X(DELEGATED, delegated)           \
  X(PAIRWISE, pairwise)
#define GPUCOLL_PROTOCOLS(X) X(AUTO, auto) X(SIMPLE, simple) X(LL, ll) X(LL128, ll128)

#define GPUCOLL_ALGORITHM_ENUMERATOR(NAME, name) GPUCOLL_ALGORITHM_##NAME,
#define GPUCOLL_PROTOCOL_ENUMERATOR(NAME, name) GPUCOLL_PROTOCOL_##NAME,
enum gpucoll_algorithm { GPUCOLL_ALGORITHMS(GPUCOLL_ALGORITHM_ENUMERATOR) };
enum gpucoll_protocol { GPUCOLL_PROTOCOLS(GPUCOLL_PROTOCOL_ENUMERATOR) };

enum gpucoll_nvls { GPUCOLL_NVLS_AUTO, GPUCOLL_NVLS_OFF, GPUCOLL_NVLS_EMULATE };

enum gpucoll_sharing {
  GPUCOLL_SHARING_AUTO,
  GPUCOLL_SHARING_CONCURRENT,
  GPUCOLL_SHARING_TIME_SLICED,
  GPUCOLL_SHARING_SEPARATE
};

enum gpucoll_gdr { GPUCOLL_GDR_AUTO, GPUCOLL_GDR_ON, GPUCOLL_GDR_OFF };

enum gpucoll_network { GPUCOLL_NETWORK_AUTO, GPUCOLL_NETWORK_UCX, GPUCOLL_NETWORK_PML };

enum gpucoll_p2p_level {
  GPUCOLL_P2P_NONE,
  GPUCOLL_P2P_NVLINK,
  GPUCOLL_P2P_PCIE_SWITCH,
  GPUCOLL_P2P_HOST_BRIDGE,
  GPUCOLL_P2P_NUMA,
  GPUCOLL_P2P_SYSTEM
};

enum gpucoll_fault {
  GPUCOLL_FAULT_NONE,
  GPUCOLL_FAULT_MAP,
  GPUCOLL_FAULT_MAP_AND_PIN,
  GPUCOLL_FAULT_MULTICAST
};

enum gpucoll_collnet { GPUCOLL_COLLNET_AUTO, GPUCOLL_COLLNET_ON, GPUCOLL_COLLNET_OFF };

/* The settings that a communicator's info may change. All of its ranks must agree on them. */
#define GPUCOLL_COMMON_SETTINGS(X) \
  X(algorithm)                     \
  X(protocol)                      \
  X(channels)                      \
  X(min_channels)                  \
  X(nvls_channels) X(net_channels) X(cluster_size) X(collnet) X(reproducible) X(share)

#define GPUCOLL_DEFAULT_STANDBY 50
#define GPUCOLL_DEFAULT_WARN_AFTER 60

struct gpucoll_settings {
  int priority;
  int backend;
  int algorithm;
  int protocol;
  /* For each collective. These take precedence over `algorithm` and `protocol`. */
  int algorithm_of[coll_reduce_local];
  int protocol_of[coll_reduce_local];
  char* tuning_file;
  int nvls;
  int zero_copy;
  int mapping_limit; /* percent */
  int channels;
  int min_channels;
  int nvls_channels;
  int net_channels;
  int cluster_size;
  int collnet;
  int reproducible;
  int share;
  char* net_devices;
  int traffic_class;
  int standby; /* microseconds */
  int gpu_sharing;
  int p2p_level;
  int network;
  int gdr;
  int tcp_threads;
  int virtual_nodes;
  int virtual_nic;
  char* topology_file;
  char* topology_save;
  double warn_after; /* seconds */
  double timeout;    /* seconds */
  int verbose;
  int stats;
  char* stats_file;
  char* trace_file;
  int cpu_devices;
  int fault;
};

#endif
