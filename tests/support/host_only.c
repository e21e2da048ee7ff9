/* A job without device buffers. Its argument selects what rank 1 reports. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for RTLD_DEFAULT and dladdr */
#include <dirent.h>
#include <dlfcn.h>
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_RANKS = 16, PAGE = 4096, UCM_EVENT_VM_UNMAPPED = 1 << 17, UCM_NO_INSTALL = 1 << 24 };

static int rank;
static int ranks;
static void* page;
static bool open_mpi_heard;
static bool ucx_heard;

static int count_entries(const char* folder) {
  int count = 0;
  DIR* entries = opendir(folder);
  while (entries != NULL && readdir(entries) != NULL) ++count;
  if (entries != NULL) closedir(entries);
  return count;
}

static int count_mappings(const char* name) {
  int count = 0;
  char line[PAGE];
  FILE* maps = fopen("/proc/self/maps", "r");
  while (maps != NULL && fgets(line, sizeof line, maps) != NULL)
    count += strstr(line, name) != NULL;
  if (maps != NULL) fclose(maps);
  return count;
}

static bool ucx_handles(int signal) {
  struct sigaction action;
  Dl_info handler;
  sigaction(signal, NULL, &action);
  return dladdr((void*)action.sa_sigaction, &handler) != 0 && strstr(handler.dli_fname, "libucs");
}

static void tell_open_mpi(void* address, size_t bytes, void* unused, bool from_allocator) {
  (void)bytes, (void)unused, (void)from_allocator;
  open_mpi_heard = open_mpi_heard || address == page;
}

static void tell_ucx(int type, void* const* event, void* unused) {
  (void)type, (void)unused;
  ucx_heard = ucx_heard || *event == page;
}

/* Installs Open MPI's memory hooks, as a transport with a registration cache does. */
static void install_open_mpi_hooks(void) {
  int (*initialize)(int*, char***) = dlsym(RTLD_DEFAULT, "opal_init_util");
  int (*open_framework)(void*, int) = dlsym(RTLD_DEFAULT, "mca_base_framework_open");
  initialize(NULL, NULL);
  open_framework(dlsym(RTLD_DEFAULT, "opal_memory_base_framework"), 0);
}

static void report_hooks(void* ucx) {
  int (*add_open_mpi_hook)(void*, void*) = dlsym(RTLD_DEFAULT, "opal_mem_hooks_register_release");
  add_open_mpi_hook((void*)tell_open_mpi, NULL);
  if (ucx != NULL) {
    int (*add_ucx_hook)(int, int, void*, void*) = dlsym(ucx, "ucm_set_event_handler");
    add_ucx_hook(UCM_EVENT_VM_UNMAPPED | UCM_NO_INSTALL, 0, (void*)tell_ucx, NULL);
  }
  page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(page, PAGE);
  printf("munmap reaches%s%s, and UCX has %d signals\n", open_mpi_heard ? " Open MPI" : "",
         ucx_heard ? " UCX" : "", ucx_handles(SIGSEGV) + ucx_handles(SIGHUP));
}

/* Rank 1 has nothing to send. */
static void gather(MPI_Request* request) {
  static int counts[MAX_RANKS];
  static int places[MAX_RANKS];
  static int all[MAX_RANKS];
  for (int i = 0; i < ranks; ++i) counts[i] = i != 1, places[i] = i;
  if (request == NULL) {
    MPI_Gatherv(&rank, rank != 1, MPI_INT, all, counts, places, MPI_INT, 0, MPI_COMM_WORLD);
  } else {
    MPI_Igatherv(&rank, rank != 1, MPI_INT, all, counts, places, MPI_INT, 0, MPI_COMM_WORLD,
                 request);
  }
}

/* The last rank makes its calls only after rank 1 has finished its own. */
static void gather_ahead(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == ranks - 1) MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  gather(NULL);
  gather(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(*MPI-Checker): it cannot see into `gather` */
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, ranks - 1, 0, MPI_COMM_WORLD);
  if (rank == 1) printf("went ahead, with %d segments\n", count_mappings("SYSV"));
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  void* ucx = strcmp(mode, "ucx-first") == 0 ? dlopen("libucs.so.0", RTLD_NOW) : NULL;
  if (strcmp(mode, "open-mpi-first") == 0) install_open_mpi_hooks();
  MPI_Init(&argc, &argv);
  if (strcmp(mode, "open-mpi-last") == 0) install_open_mpi_hooks();
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (strcmp(mode, "ahead") == 0) {
    gather_ahead();
  } else {
    gather(NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && strcmp(mode, "footprint") == 0) {
      printf("%d descriptors, %d threads, %d segments, %d mappings of UCX\n",
             count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
             count_mappings("SYSV"), count_mappings("libuc"));
    } else if (rank == 1) {
      report_hooks(ucx);
    }
  }
  return MPI_Finalize();
}
