/* The MCA parameters. */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coll_gpucoll.h"

enum { DEFAULT_PRIORITY = 95, MOST_CHANNELS = 256, MOST_PARAMETERS = 128 };

static const mca_base_var_enum_value_t backends[] = {{GPUCOLL_BACKEND_CUDA, "cuda"},
                                                     {GPUCOLL_BACKEND_CPU, "cpu"},
                                                     {GPUCOLL_BACKEND_GUARDED, "guarded"},
                                                     {0, NULL}};

#define ALGORITHM(NAME, name) {GPUCOLL_ALGORITHM_##NAME, #name},
#define PROTOCOL(NAME, name) {GPUCOLL_PROTOCOL_##NAME, #name},
static const mca_base_var_enum_value_t algorithms[] = {GPUCOLL_ALGORITHMS(ALGORITHM){0, NULL}};
static const mca_base_var_enum_value_t protocols[] = {GPUCOLL_PROTOCOLS(PROTOCOL){0, NULL}};

static const mca_base_var_enum_value_t nvls_modes[] = {{GPUCOLL_NVLS_AUTO, "auto"},
                                                       {GPUCOLL_NVLS_OFF, "off"},
                                                       {GPUCOLL_NVLS_EMULATE, "emulate"},
                                                       {0, NULL}};

static const mca_base_var_enum_value_t sharings[] = {{GPUCOLL_SHARING_AUTO, "auto"},
                                                     {GPUCOLL_SHARING_CONCURRENT, "concurrent"},
                                                     {GPUCOLL_SHARING_TIME_SLICED, "time_sliced"},
                                                     {0, NULL}};

static const mca_base_var_enum_value_t gdr_modes[] = {
    {GPUCOLL_GDR_AUTO, "auto"}, {GPUCOLL_GDR_ON, "on"}, {GPUCOLL_GDR_OFF, "off"}, {0, NULL}};
static const mca_base_var_enum_value_t collnet_modes[] = {{GPUCOLL_COLLNET_AUTO, "auto"},
                                                          {GPUCOLL_COLLNET_ON, "on"},
                                                          {GPUCOLL_COLLNET_OFF, "off"},
                                                          {0, NULL}};
static const mca_base_var_enum_value_t p2p_levels[] = {{GPUCOLL_P2P_NONE, "none"},
                                                       {GPUCOLL_P2P_NVLINK, "nvlink"},
                                                       {GPUCOLL_P2P_PCIE_SWITCH, "pcie_switch"},
                                                       {GPUCOLL_P2P_HOST_BRIDGE, "host_bridge"},
                                                       {GPUCOLL_P2P_NUMA, "numa"},
                                                       {GPUCOLL_P2P_SYSTEM, "system"},
                                                       {0, NULL}};
static const mca_base_var_enum_value_t faults[] = {{GPUCOLL_FAULT_NONE, "none"},
                                                   {GPUCOLL_FAULT_MAP, "map"},
                                                   {GPUCOLL_FAULT_MAP_AND_PIN, "map_and_pin"},
                                                   {GPUCOLL_FAULT_MULTICAST, "multicast"},
                                                   {0, NULL}};

/* Open MPI's own flags heed case. */
static const mca_base_var_enum_value_t flags[] = {{0, "false"},    {1, "true"},    {0, "no"},
                                                  {1, "yes"},      {0, "off"},     {1, "on"},
                                                  {0, "disabled"}, {1, "enabled"}, {0, NULL}};

struct parameter {
  const char* name;
  void* storage;
  mca_base_var_info_lvl_t level;
  const char* help;
  const mca_base_var_enum_value_t* choices;
  int most; /* if not zero, the value must lie between zero and this */
};

/* All that have been registered. */
static struct parameter known[MOST_PARAMETERS];

static char* valid_values(const struct parameter* parameter) {
  char* list = NULL;
  size_t size = 0;
  FILE* stream = open_memstream(&list, &size);
  for (const mca_base_var_enum_value_t* choice = parameter->choices;
       choice != NULL && choice->string != NULL; ++choice) {
    fprintf(stream, "%s%s", choice == parameter->choices ? "" : ", ", choice->string);
  }
  if (parameter->choices == NULL) fputs("whole numbers", stream);
  if (parameter->most != 0) fprintf(stream, " from 0 to %d", parameter->most);
  fclose(stream);
  return list;
}

char* mca_coll_gpucoll_parse_setting(const char* name, const char* text, int* value) {
  const struct parameter* parameter = known;
  while (strcmp(parameter->name, name) != 0) ++parameter;
  char* end = NULL;
  const long number = strtol(text, &end, 10);
  for (const mca_base_var_enum_value_t* choice = parameter->choices;
       choice != NULL && choice->string != NULL; ++choice) {
    if (*end == '\0' ? number != choice->value : strcasecmp(text, choice->string) != 0) continue;
    *value = choice->value;
    return NULL;
  }
  if (parameter->choices != NULL || *end != '\0' || number < 0 || number > parameter->most)
    return valid_values(parameter);
  *value = (int)number;
  return NULL;
}

static bool register_one(const mca_base_component_t* component, const struct parameter* parameter) {
  mca_base_var_enum_t* choices = NULL;
  if (parameter->choices != NULL) {
    mca_base_var_enum_create(parameter->name, parameter->choices, &choices);
  }
  const int index = mca_base_component_var_register(
      component, parameter->name, parameter->help, MCA_BASE_VAR_TYPE_INT, choices, 0, 0,
      parameter->level, MCA_BASE_VAR_SCOPE_READONLY, parameter->storage);
  if (choices != NULL) OBJ_RELEASE(choices);
  const int value = *(const int*)parameter->storage;
  const bool valid =
      index >= 0 && (parameter->most == 0 || (value >= 0 && value <= parameter->most));
  if (valid) return true;
  /* Open MPI's own message goes through mpirun, which loses it if the job ends at once. */
  char* list = valid_values(parameter);
  fprintf(stderr, "gpucoll: coll_gpucoll_%s has a bad value. Valid values: %s.\n", parameter->name,
          list);
  free(list);
  return false;
}

static bool register_text(const mca_base_component_t* component, const char* name, char** storage,
                          const char* help) {
  return mca_base_component_var_register(component, name, help, MCA_BASE_VAR_TYPE_STRING, NULL, 0,
                                         0, OPAL_INFO_LVL_5, MCA_BASE_VAR_SCOPE_READONLY,
                                         storage) >= 0;
}

#define FOR_ONE_COLLECTIVE(name)                                                            \
  {#name "_algorithm", &settings->algorithm_of[coll_##name], OPAL_INFO_LVL_6,               \
   "The algorithm for " #name ". auto: as coll_gpucoll_algorithm.", .choices = algorithms}, \
      {#name "_protocol", &settings->protocol_of[coll_##name], OPAL_INFO_LVL_6,             \
       "The protocol for " #name ". auto: as coll_gpucoll_protocol.", .choices = protocols},

bool mca_coll_gpucoll_register_settings(const mca_base_component_t* component,
                                        struct gpucoll_settings* settings) {
  *settings = (struct gpucoll_settings){.priority = DEFAULT_PRIORITY,
                                        .zero_copy = true,
                                        .standby = 50,
                                        .warn_after = 60,
                                        .p2p_level = GPUCOLL_P2P_SYSTEM};
  const struct parameter parameters[] = {
      {"priority", &settings->priority, OPAL_INFO_LVL_2,
       .help = "Priority among the coll components. gpucoll must have the highest, and passes "
               "host buffers to the next. A negative value turns it off."},
      {"backend", &settings->backend, OPAL_INFO_LVL_3,
       "What runs the kernels. cuda: the GPU. cpu: the CPU, which treats every buffer as a device "
       "buffer. guarded: the CPU, on the guarded memory of gpucoll's tests only.",
       .choices = backends},
      {"algorithm", &settings->algorithm, OPAL_INFO_LVL_4,
       "The algorithm, for the collectives that have it. auto: ask the tuning file, or else the "
       "cost model.",
       .choices = algorithms},
      {"protocol", &settings->protocol, OPAL_INFO_LVL_4,
       "How a receiver knows that data has arrived. ll128 becomes ll on links that may tear a "
       "128-byte line.",
       .choices = protocols},
      {"nvls", &settings->nvls, OPAL_INFO_LVL_4,
       "Whether an NVSwitch may reduce and multicast. emulate: do its work on peer memory, for "
       "tests.",
       .choices = nvls_modes},
      {"zero_copy", &settings->zero_copy, OPAL_INFO_LVL_4,
       "Whether peers may map the application's buffers, which makes large messages faster.",
       .choices = flags},
      {"channels", &settings->channels, OPAL_INFO_LVL_5,
       "The most thread blocks that a rank's kernel uses. 0: as many as help.",
       .most = MOST_CHANNELS},
      {"min_channels", &settings->min_channels, OPAL_INFO_LVL_5,
       "The fewest thread blocks that a collective's kernel uses, if it may use that many.",
       .most = MOST_CHANNELS},
      {"nvls_channels", &settings->nvls_channels, OPAL_INFO_LVL_5,
       "The most thread blocks for NVLS. 0: as for the others.", .most = MOST_CHANNELS},
      {"net_channels", &settings->net_channels, OPAL_INFO_LVL_5,
       "The most channels to a rank of another node. 0: as many as help.", .most = MOST_CHANNELS},
      {"cluster_size", &settings->cluster_size, OPAL_INFO_LVL_5,
       "The thread blocks in a cluster, on GPUs that have clusters. 0: no clusters.", .most = 8},
      {"collnet", &settings->collnet, OPAL_INFO_LVL_5,
       "Whether another component sums across nodes in a blocking Allreduce. auto: only if the "
       "algorithm says so.",
       .choices = collnet_modes},
      {"reproducible", &settings->reproducible, OPAL_INFO_LVL_3,
       "Whether a floating-point result may depend only on the inputs and the number of ranks.",
       .choices = flags},
      {"share", &settings->share, OPAL_INFO_LVL_5,
       "Whether a communicator's stream calls use MPI_COMM_WORLD's links, and not links of its "
       "own.",
       .choices = flags},
      {"traffic_class", &settings->traffic_class, OPAL_INFO_LVL_5,
       "The traffic class of data on InfiniBand and RoCE. 0: UCX's.", .most = 255},
      {"standby", &settings->standby, OPAL_INFO_LVL_4,
       "Where calls come in quick succession: the microseconds for which a kernel stays on the "
       "GPU, "
       "to run the next without a launch. 0: it never stays.",
       .most = 1000},
      {"gpu_sharing", &settings->gpu_sharing, OPAL_INFO_LVL_5,
       "How ranks on one GPU share it. concurrent: under MPS. time_sliced: without. auto: ask the "
       "driver.",
       .choices = sharings},
      {"p2p_level", &settings->p2p_level, OPAL_INFO_LVL_5,
       "How far apart two GPUs may be and still use each other's memory. Those beyond use pinned "
       "host memory.",
       .choices = p2p_levels},
      {"gdr", &settings->gdr, OPAL_INFO_LVL_4,
       "Whether links to other nodes keep their slots in device memory, for GPUDirect RDMA, or in "
       "pinned host memory. auto: if the GPU's NIC can and is near.",
       .choices = gdr_modes},
      {"tcp_threads", &settings->tcp_threads, OPAL_INFO_LVL_5,
       "Without an RDMA NIC: the threads that move a large message, the caller's included. 0: up "
       "to 4, if the rank has that many cores.",
       .most = 16},
      {"virtual_nodes", &settings->virtual_nodes, OPAL_INFO_LVL_6,
       "Split each host's ranks into this many nodes, which talk only through UCX. For tests and "
       "measurements.",
       .most = 1024},
      {"warn_after", &settings->warn_after, OPAL_INFO_LVL_2,
       "Seconds after which a call on device buffers says whom it waits for. 0: never.",
       .most = INT_MAX},
      {"timeout", &settings->timeout, OPAL_INFO_LVL_2,
       "Seconds after which such a call fails. 0: never.", .most = INT_MAX},
      {"verbose", &settings->verbose, OPAL_INFO_LVL_2,
       .help = "Above 0, print the topology and each choice to standard error."},
      {"stats", &settings->stats, OPAL_INFO_LVL_2,
       "Whether rank 0 prints at MPI_Finalize how many calls took each path.", .choices = flags},
      {"cpu_devices", &settings->cpu_devices, OPAL_INFO_LVL_9,
       "For the CPU backends: the number of devices that a node's ranks share. 0: one each.",
       .most = 1024},
      {"fault", &settings->fault, OPAL_INFO_LVL_9,
       "For tests: make this rank fail to map its peers' device memory, or their pinned memory "
       "too, or to set up multicast.",
       .choices = faults},
      GPUCOLL_COLLECTIVES(FOR_ONE_COLLECTIVE)};
  _Static_assert(sizeof parameters <= sizeof known, "there are too many parameters");
  memcpy(known, parameters, sizeof parameters);
  bool valid =
      register_text(component, "net_devices", &settings->net_devices,
                    "The devices that carry data to other nodes, as in UCX_NET_DEVICES. Empty: "
                    "those nearest to the GPU.") &&
      register_text(component, "tuning_file", &settings->tuning_file,
                    "A file of routes to take in place of the cost model's, as gpucoll-perf --tune "
                    "writes it.") &&
      register_text(component, "topology_file", &settings->topology_file,
                    "A file to take the node's topology from, in place of hwloc and NVML.") &&
      register_text(component, "topology_save", &settings->topology_save,
                    "A file to which rank 0 writes its node's topology during MPI_Init.");
  for (size_t i = 0; i < sizeof parameters / sizeof parameters[0]; ++i) {
    /* Barrier has no buffer, so it stays with the stock component. */
    if (strncmp(parameters[i].name, "barrier", strlen("barrier")) == 0) continue;
    valid = register_one(component, &parameters[i]) && valid;
  }
  return valid;
}
