/* What users can set. Open MPI's parameter system writes straight into this struct. */
#ifndef GPUCOLL_TUNING_SETTINGS_H
#define GPUCOLL_TUNING_SETTINGS_H

enum gpucoll_backend { GPUCOLL_BACKEND_CUDA, GPUCOLL_BACKEND_CPU, GPUCOLL_BACKEND_GUARDED };

enum gpucoll_algorithm {
  GPUCOLL_ALGORITHM_AUTO,
  GPUCOLL_ALGORITHM_RING,
  GPUCOLL_ALGORITHM_TREE,
  GPUCOLL_ALGORITHM_DIRECT,
  /* These are for teams on several nodes. */
  GPUCOLL_ALGORITHM_HIERARCHICAL,
  GPUCOLL_ALGORITHM_LOGARITHMIC,
  GPUCOLL_ALGORITHM_COLLNET_DIRECT,
  GPUCOLL_ALGORITHM_COLLNET_CHAIN
};

enum gpucoll_protocol {
  GPUCOLL_PROTOCOL_AUTO,
  GPUCOLL_PROTOCOL_SIMPLE,
  GPUCOLL_PROTOCOL_LL,
  GPUCOLL_PROTOCOL_LL128
};

enum gpucoll_sharing {
  GPUCOLL_SHARING_AUTO,
  GPUCOLL_SHARING_CONCURRENT,
  GPUCOLL_SHARING_TIME_SLICED
};

enum gpucoll_gdr { GPUCOLL_GDR_AUTO, GPUCOLL_GDR_ON, GPUCOLL_GDR_OFF };

enum gpucoll_p2p_level {
  GPUCOLL_P2P_NONE,
  GPUCOLL_P2P_NVLINK,
  GPUCOLL_P2P_PCIE_SWITCH,
  GPUCOLL_P2P_HOST_BRIDGE,
  GPUCOLL_P2P_NUMA,
  GPUCOLL_P2P_SYSTEM
};

enum gpucoll_fault { GPUCOLL_FAULT_NONE, GPUCOLL_FAULT_MAP, GPUCOLL_FAULT_MAP_AND_PIN };

struct gpucoll_settings {
  int priority;
  int backend;
  int algorithm;
  int protocol;
  int zero_copy;
  int channels;
  int gpu_sharing;
  int p2p_level;
  int gdr;
  int tcp_threads;
  int virtual_nodes;
  char* topology_file;
  char* topology_save;
  int verbose;
  int stats;
  int cpu_devices;
  int fault;
};

#endif
