ACLOCAL_AMFLAGS = -I build-aux -I m4

AM_CPPFLAGS = -I$(srcdir) -I$(srcdir)/ompi/mca/coll/gpucoll
AM_CFLAGS = -std=gnu11 $(WARNINGS)
# Kernels read memory in units that have nothing to do with its type.
AM_CXXFLAGS = -std=c++20 -pthread -fno-strict-aliasing $(WARNINGS)
NVCC_FLAGS = -std=c++20 -ccbin $(lastword $(CXX)) -I$(srcdir) $(NVCC_ARCH_FLAGS) \
  $(if $(filter -Werror,$(WARNINGS)),-Werror all-warnings)

bin_PROGRAMS =
noinst_PROGRAMS =
noinst_DATA =
CLEANFILES =
EXTRA_DIST = autogen.sh scripts packaging/libgpucoll.map packaging/libgpucoll-engine.map \
  packaging/gpucoll.pc.in packaging/spack_repo/gpucoll/repo.yaml \
  packaging/spack_repo/gpucoll/packages/gpucoll/package.py

nobase_dist_doc_DATA = LICENSE NEWS.md README.md docs/allreduce.png docs/api.md \
  docs/architecture.md docs/cluster.md \
  docs/coverage.md docs/gpucoll-info.md docs/install.md docs/nccl.md docs/nvls.md \
  docs/parameters.md docs/performance.md docs/testing.md docs/topology.md \
  docs/troubleshooting.md docs/tuning.md

# The C interface, which exports only what gpucoll.h declares.
lib_LTLIBRARIES = libgpucoll.la
include_HEADERS = include/gpucoll.h
libgpucoll_la_CPPFLAGS = $(libgpucoll_engine_la_CPPFLAGS)
libgpucoll_la_LDFLAGS = -R $(pkglibdir) -Wl,-z,nodelete \
  -Wl,--version-script=$(srcdir)/packaging/libgpucoll.map
libgpucoll_la_LIBADD = libgpucoll-engine.la $(MPI_LIBS)
libgpucoll_la_SOURCES = \
  ompi/mca/coll/gpucoll/api/calls.cpp ompi/mca/coll/gpucoll/api/communicators.cpp \
  ompi/mca/coll/gpucoll/api/entry.cpp ompi/mca/coll/gpucoll/api/entry.hpp \
  ompi/mca/coll/gpucoll/api/handles.cpp

# The engine and the kernels, private to the C interface, the component and the tools. It knows
# nothing of Open MPI's internals.
pkglib_LTLIBRARIES = libgpucoll-engine.la
libgpucoll_engine_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) $(MPI_CPPFLAGS) $(UCX_CPPFLAGS)
libgpucoll_engine_la_CXXFLAGS = $(AM_CXXFLAGS) -fno-semantic-interposition
libgpucoll_engine_la_LDFLAGS = -avoid-version -Wl,-z,nodelete -Wl,-Bsymbolic-functions \
  -Wl,--version-script=$(srcdir)/packaging/libgpucoll-engine.map
libgpucoll_engine_la_LIBADD = -ldl -lhwloc $(UCX_LIBS)
libgpucoll_engine_la_SOURCES = $(kernel_headers) \
  files/json_file.cpp files/json_file.hpp kernels/cpu/arithmetic.cpp kernels/cpu/arithmetic.hpp \
  kernels/cpu/cpu.cpp kernels/cpu/cpu.hpp kernels/cpu/grid.cpp kernels/cpu/grid.hpp \
  kernels/cpu/guarded.cpp kernels/cpu/guarded.hpp kernels/cpu/machine.hpp \
  kernels/cpu/run_block.hpp kernels/cpu/segment.cpp kernels/cpu/segment.hpp kernels/cuda/cuda.hpp \
  kernels/cpu/wide_mean.cpp kernels/cpu/wide_mean.hpp kernels/plan/weights.hpp \
  kernels/descriptor.hpp kernels/device.hpp kernels/error.hpp kernels/hash.hpp \
  kernels/launcher.hpp kernels/ringer.cpp kernels/ringer.hpp kernels/thread.hpp \
  ompi/mca/coll/gpucoll/algorithms/algorithms.cpp \
  ompi/mca/coll/gpucoll/algorithms/algorithms.hpp ompi/mca/coll/gpucoll/algorithms/bruck.cpp \
  ompi/mca/coll/gpucoll/algorithms/chain.cpp ompi/mca/coll/gpucoll/algorithms/cluster.cpp \
  ompi/mca/coll/gpucoll/algorithms/cluster.hpp ompi/mca/coll/gpucoll/algorithms/collnet.cpp \
  ompi/mca/coll/gpucoll/algorithms/double_tree.cpp ompi/mca/coll/gpucoll/algorithms/doubling.cpp \
  ompi/mca/coll/gpucoll/algorithms/doubling.hpp ompi/mca/coll/gpucoll/algorithms/gathered.cpp \
  ompi/mca/coll/gpucoll/algorithms/mapped.cpp ompi/mca/coll/gpucoll/algorithms/mesh.hpp \
  ompi/mca/coll/gpucoll/algorithms/nvls.cpp ompi/mca/coll/gpucoll/algorithms/one_shot.cpp \
  ompi/mca/coll/gpucoll/algorithms/rails.cpp ompi/mca/coll/gpucoll/algorithms/rails.hpp \
  ompi/mca/coll/gpucoll/algorithms/ring.cpp ompi/mca/coll/gpucoll/algorithms/rings.cpp \
  ompi/mca/coll/gpucoll/algorithms/switch.hpp ompi/mca/coll/gpucoll/algorithms/task.hpp \
  ompi/mca/coll/gpucoll/algorithms/tree.cpp ompi/mca/coll/gpucoll/algorithms/two_shot.cpp \
  ompi/mca/coll/gpucoll/engine/address_book.hpp ompi/mca/coll/gpucoll/engine/agreement.cpp \
  ompi/mca/coll/gpucoll/engine/agreement.hpp ompi/mca/coll/gpucoll/engine/balance.hpp \
  ompi/mca/coll/gpucoll/engine/ballot.hpp ompi/mca/coll/gpucoll/engine/binder.cpp \
  ompi/mca/coll/gpucoll/engine/binder.hpp ompi/mca/coll/gpucoll/engine/board.cpp \
  ompi/mca/coll/gpucoll/engine/barrier.hpp ompi/mca/coll/gpucoll/engine/packed_types.hpp \
  ompi/mca/coll/gpucoll/engine/graph_check.cpp ompi/mca/coll/gpucoll/engine/graph_check.hpp \
  ompi/mca/coll/gpucoll/engine/host_copy.cpp ompi/mca/coll/gpucoll/engine/host_copy.hpp \
  ompi/mca/coll/gpucoll/engine/placement.cpp ompi/mca/coll/gpucoll/engine/placement.hpp \
  ompi/mca/coll/gpucoll/engine/board.hpp ompi/mca/coll/gpucoll/engine/bridge.cpp \
  ompi/mca/coll/gpucoll/engine/bridge.h ompi/mca/coll/gpucoll/engine/buffer.cpp \
  ompi/mca/coll/gpucoll/engine/buffer.hpp ompi/mca/coll/gpucoll/engine/call.cpp \
  ompi/mca/coll/gpucoll/engine/call.hpp ompi/mca/coll/gpucoll/engine/catalogue.cpp \
  ompi/mca/coll/gpucoll/engine/catalogue.hpp ompi/mca/coll/gpucoll/engine/collnet.cpp \
  ompi/mca/coll/gpucoll/engine/collnet.hpp ompi/mca/coll/gpucoll/engine/console.hpp \
  ompi/mca/coll/gpucoll/engine/datatype.cpp ompi/mca/coll/gpucoll/engine/datatype.hpp \
  ompi/mca/coll/gpucoll/engine/endpoint.cpp ompi/mca/coll/gpucoll/engine/endpoint.hpp \
  ompi/mca/coll/gpucoll/engine/engine.cpp ompi/mca/coll/gpucoll/engine/engine.hpp \
  ompi/mca/coll/gpucoll/engine/flight.cpp ompi/mca/coll/gpucoll/engine/flight.hpp \
  ompi/mca/coll/gpucoll/engine/helper.cpp ompi/mca/coll/gpucoll/engine/helper.hpp \
  ompi/mca/coll/gpucoll/engine/kept_args.hpp ompi/mca/coll/gpucoll/engine/legs.cpp \
  ompi/mca/coll/gpucoll/engine/legs.hpp ompi/mca/coll/gpucoll/engine/linker.cpp \
  ompi/mca/coll/gpucoll/engine/linker.hpp ompi/mca/coll/gpucoll/engine/log.hpp \
  ompi/mca/coll/gpucoll/engine/mappings.cpp ompi/mca/coll/gpucoll/engine/mappings.hpp \
  ompi/mca/coll/gpucoll/engine/notices.cpp ompi/mca/coll/gpucoll/engine/notices.hpp \
  ompi/mca/coll/gpucoll/engine/operation.cpp ompi/mca/coll/gpucoll/engine/operation.hpp \
  ompi/mca/coll/gpucoll/engine/line.cpp ompi/mca/coll/gpucoll/engine/line.hpp \
  ompi/mca/coll/gpucoll/engine/pace.cpp ompi/mca/coll/gpucoll/engine/pace.hpp \
  ompi/mca/coll/gpucoll/engine/page.hpp ompi/mca/coll/gpucoll/engine/piece.hpp \
  ompi/mca/coll/gpucoll/engine/pool.cpp ompi/mca/coll/gpucoll/engine/pool.hpp \
  ompi/mca/coll/gpucoll/engine/preferences.cpp ompi/mca/coll/gpucoll/engine/preferences.hpp \
  ompi/mca/coll/gpucoll/engine/preparation.cpp ompi/mca/coll/gpucoll/engine/preparation.hpp \
  ompi/mca/coll/gpucoll/engine/process.cpp ompi/mca/coll/gpucoll/engine/process.hpp \
  ompi/mca/coll/gpucoll/engine/referendum.cpp ompi/mca/coll/gpucoll/engine/referendum.hpp \
  ompi/mca/coll/gpucoll/engine/request.cpp ompi/mca/coll/gpucoll/engine/request.hpp \
  ompi/mca/coll/gpucoll/engine/roster.cpp ompi/mca/coll/gpucoll/engine/roster.hpp \
  ompi/mca/coll/gpucoll/engine/routing.cpp ompi/mca/coll/gpucoll/engine/routing.hpp \
  ompi/mca/coll/gpucoll/engine/run_queue.hpp ompi/mca/coll/gpucoll/engine/sentries.hpp \
  ompi/mca/coll/gpucoll/engine/sprint.cpp ompi/mca/coll/gpucoll/engine/sprint.hpp \
  ompi/mca/coll/gpucoll/engine/staging.cpp ompi/mca/coll/gpucoll/engine/staging.hpp \
  ompi/mca/coll/gpucoll/engine/statistics.hpp ompi/mca/coll/gpucoll/engine/team.cpp \
  ompi/mca/coll/gpucoll/engine/team.hpp ompi/mca/coll/gpucoll/engine/trace.cpp \
  ompi/mca/coll/gpucoll/engine/trace.hpp ompi/mca/coll/gpucoll/engine/watch.cpp \
  ompi/mca/coll/gpucoll/engine/watch.hpp ompi/mca/coll/gpucoll/engine/wiring.cpp \
  ompi/mca/coll/gpucoll/engine/wide_average.cpp ompi/mca/coll/gpucoll/engine/wide_average.hpp \
  ompi/mca/coll/gpucoll/engine/wiring.hpp ompi/mca/coll/gpucoll/stream/collectives.cpp \
  ompi/mca/coll/gpucoll/stream/dispatch.cpp ompi/mca/coll/gpucoll/stream/dispatch.hpp \
  ompi/mca/coll/gpucoll/stream/launch.hpp ompi/mca/coll/gpucoll/stream/meeting.cpp \
  ompi/mca/coll/gpucoll/stream/meeting.hpp ompi/mca/coll/gpucoll/stream/messages.cpp \
  ompi/mca/coll/gpucoll/stream/order.cpp ompi/mca/coll/gpucoll/stream/order.hpp \
  ompi/mca/coll/gpucoll/stream/region.cpp ompi/mca/coll/gpucoll/stream/region.hpp \
  ompi/mca/coll/gpucoll/stream/rig.cpp ompi/mca/coll/gpucoll/stream/rig.hpp \
  ompi/mca/coll/gpucoll/stream/track.cpp ompi/mca/coll/gpucoll/stream/track.hpp \
  ompi/mca/coll/gpucoll/tuning/choice.cpp ompi/mca/coll/gpucoll/tuning/choice.hpp \
  ompi/mca/coll/gpucoll/tuning/cluster_route.cpp ompi/mca/coll/gpucoll/tuning/cost.cpp \
  ompi/mca/coll/gpucoll/tuning/cost.hpp ompi/mca/coll/gpucoll/tuning/node_route.cpp \
  ompi/mca/coll/gpucoll/tuning/grammar.cpp ompi/mca/coll/gpucoll/tuning/grammar.hpp \
  ompi/mca/coll/gpucoll/tuning/parameters.cpp ompi/mca/coll/gpucoll/tuning/parameters.h \
  ompi/mca/coll/gpucoll/tuning/spelling.cpp ompi/mca/coll/gpucoll/tuning/spelling.hpp \
  ompi/mca/coll/gpucoll/tuning/route.cpp ompi/mca/coll/gpucoll/tuning/route.hpp \
  ompi/mca/coll/gpucoll/tuning/rules.cpp ompi/mca/coll/gpucoll/tuning/rules.hpp \
  ompi/mca/coll/gpucoll/tuning/settings.h ompi/mca/coll/gpucoll/tuning/situation.cpp \
  ompi/mca/coll/gpucoll/tuning/situation.hpp ompi/mca/coll/gpucoll/tuning/wish.hpp \
  ompi/mca/coll/gpucoll/tuning/work.cpp ompi/mca/coll/gpucoll/tuning/work.hpp \
  transports/fabric.cpp transports/fabric.hpp transports/nvls/courier.cpp \
  transports/nvls/courier.hpp transports/nvls/emulated.cpp transports/nvls/group.cpp \
  transports/nvls/group.hpp transports/nvls/object.hpp transports/nvls/self_test.cpp \
  transports/nvls/self_test.hpp transports/p2p/p2p.hpp transports/shm/shm.hpp \
  transports/p2p/peer_access.cpp transports/p2p/peer_access.hpp \
  transports/topology/discover.cpp transports/topology/file.cpp transports/topology/locality.cpp \
  transports/topology/locality.hpp transports/topology/rates.hpp \
  transports/topology/ring_order.cpp transports/topology/topology.cpp \
  transports/topology/topology.hpp transports/transport.hpp transports/ucx/ferry.cpp \
  transports/ucx/ferry.hpp transports/ucx/network.cpp transports/ucx/network.hpp \
  transports/ucx/proxy.cpp transports/ucx/proxy.hpp transports/ucx/pump.cpp \
  transports/ucx/pump.hpp transports/ucx/slots.cpp transports/ucx/slots.hpp \
  transports/ucx/stream.cpp transports/ucx/stream.hpp transports/ucx/wire.hpp \
  transports/ucx/worker.hpp

kernel_headers = \
  kernels/cuda/machine.cuh kernels/cuda/multimem.cuh kernels/executor/await.hpp \
  kernels/executor/burst.hpp kernels/executor/conveyor.hpp kernels/executor/dispatch.hpp \
  kernels/executor/flood.hpp \
  kernels/executor/brigade.hpp \
  kernels/executor/executor.hpp kernels/executor/standby.hpp kernels/plan/doorbell.hpp \
  kernels/executor/sprint.hpp kernels/plan/occupation.hpp \
  kernels/executor/relay.hpp kernels/layout/copy.hpp kernels/layout/transfer.hpp \
  kernels/plan/base.hpp kernels/plan/plan.hpp kernels/plan/program.hpp kernels/plan/reducer.h \
  kernels/plan/window.hpp kernels/protocol/chunk.hpp kernels/protocol/flagged.hpp \
  kernels/protocol/ll.hpp kernels/protocol/ll128.hpp kernels/protocol/multicast.hpp \
  kernels/protocol/simple.hpp kernels/reduce/accumulator.hpp kernels/reduce/elements.hpp \
  kernels/reduce/minifloat.hpp kernels/reduce/order.hpp kernels/reduce/reduce.hpp \
  kernels/reduce/mean.hpp kernels/reduce/scale.hpp kernels/reduce/switch_mean.hpp

if WITH_CUDA
libgpucoll_engine_la_SOURCES += kernels/cuda/backend.cpp kernels/cuda/context.hpp \
  kernels/cuda/context.cpp kernels/cuda/host_memory.cpp kernels/cuda/host_memory.hpp \
  kernels/cuda/idle_check.cpp kernels/cuda/idle_check.hpp kernels/cuda/properties.cpp \
  kernels/cuda/device.cpp kernels/cuda/module.cpp kernels/cuda/module.hpp \
  kernels/cuda/sequencer.cpp kernels/cuda/driver.cpp kernels/cuda/driver.hpp \
  transports/nvls/cuda.cpp transports/nvls/driver.hpp
nodist_libgpucoll_engine_la_SOURCES = kernels/cuda/kernels.fatbin.c
kernels/cuda/kernels.fatbin: kernels/cuda/kernels.cu $(kernel_headers) Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) $(NVCC_FLAGS) -fatbin -o $@ $<
kernels/cuda/kernels.fatbin.c: kernels/cuda/kernels.fatbin
	$(AM_V_GEN)$(BIN2C) --const --type longlong --name gpucoll_fatbin $< >$@
else
libgpucoll_engine_la_SOURCES += kernels/cuda/absent.cpp transports/nvls/absent.cpp
endif
if WITH_UCX
libgpucoll_engine_la_SOURCES += transports/ucx/library.cpp transports/ucx/library.hpp \
  transports/ucx/worker.cpp
else
libgpucoll_engine_la_SOURCES += transports/ucx/absent.cpp
endif
EXTRA_DIST += kernels/cuda/kernels.cu
CLEANFILES += kernels/cuda/kernels.fatbin kernels/cuda/kernels.fatbin.c

# The component. It stays loaded, since datatypes may outlive it with its attribute on them.
# Functions are bound lazily, so that the wrong Open MPI can load it and be refused.
component_LTLIBRARIES = mca_coll_gpucoll.la
mca_coll_gpucoll_la_CPPFLAGS = $(AM_CPPFLAGS) $(VERSION_CPPFLAGS) $(COMPONENT_CPPFLAGS) \
  -idirafter $(srcdir)/ompi/mca/coll/gpucoll/fallback
mca_coll_gpucoll_la_CFLAGS = $(AM_CFLAGS) $(COMPONENT_CFLAGS) -fvisibility=hidden
mca_coll_gpucoll_la_LDFLAGS = -module -avoid-version -R $(pkglibdir) -Wl,-z,nodelete -Wl,-z,lazy
mca_coll_gpucoll_la_LIBADD = libgpucoll-engine.la $(MPI_LIBS)
mca_coll_gpucoll_la_SOURCES = \
  ompi/mca/coll/gpucoll/coll_gpucoll.h ompi/mca/coll/gpucoll/coll_gpucoll_abi.c \
  ompi/mca/coll/gpucoll/coll_gpucoll_collectives.c ompi/mca/coll/gpucoll/coll_gpucoll_comm.c \
  ompi/mca/coll/gpucoll/coll_gpucoll_component.c ompi/mca/coll/gpucoll/coll_gpucoll_datatype.c \
  ompi/mca/coll/gpucoll/coll_gpucoll_module.c ompi/mca/coll/gpucoll/coll_gpucoll_params.c \
  ompi/mca/coll/gpucoll/coll_gpucoll_rail.c ompi/mca/coll/gpucoll/coll_gpucoll_request.c \
  ompi/mca/coll/gpucoll/coll_gpucoll_info.c ompi/mca/coll/gpucoll/coll_gpucoll_pvars.c \
  ompi/mca/coll/gpucoll/coll_gpucoll_files.c ompi/mca/coll/gpucoll/coll_gpucoll_selection.c \
  ompi/mca/coll/gpucoll/compat.h \
  ompi/mca/coll/gpucoll/fallback/ompi/mpi/fortran/base/fint_2_int.h

# The engine must be in place before the others are linked against it again.
install_dependents = install-componentLTLIBRARIES install-libLTLIBRARIES
$(install_dependents): install-pkglibLTLIBRARIES

# env.sh, once for the build tree and once for the installation.
write_env = sed -e 's|@tools[@]|$(1)|; s|@component[@]|$(2)|; s|@pkgconfig[@]|$(3)|' \
  -e 's|@stock[@]|$(OMPI_COMPONENT_DIR)|' \
  -e 's|@mpi[@]|$(addsuffix :,$(filter-out /usr/bin /bin,$(MPI_BINDIR)))|' \
  -e '$(if $(filter 5.%,$(OMPI_VERSION)),s|@pmix[@]|$(pmix_component_dir)|,/PMI[xX]/d)' $< >$@
pmix_component_dir = $(firstword $(wildcard $(dir $(OMPI_COMPONENT_DIR))pmix) $(OMPI_COMPONENT_DIR))
noinst_DATA += env.sh components/mca_coll_gpucoll.so
pkgdata_DATA = installed/env.sh
topologiesdir = $(pkgdatadir)/topologies
dist_topologies_DATA = topologies/nvlink-mesh-4.json topologies/nvswitch-8.json \
  topologies/pcie-2-sockets.json
CLEANFILES += env.sh installed/env.sh components/mca_coll_gpucoll.so
env.sh: scripts/env.sh.in Makefile
	$(AM_V_GEN)$(call write_env,$(abs_builddir)/tools,$(abs_builddir)/components,$(abs_builddir))
installed/env.sh: scripts/env.sh.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(call write_env,$(bindir),$(componentdir),$(pkgconfigdir))
components/mca_coll_gpucoll.so: mca_coll_gpucoll.la
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(LN_S) -f ../.libs/$(@F) $@

# gpucoll.pc, likewise.
write_pc = sed 's|@includedir[@]|$(1)|; s|@libdir[@]|$(2)|; s|@version[@]|$(VERSION)|' $< >$@
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = installed/gpucoll.pc
noinst_DATA += gpucoll.pc
CLEANFILES += gpucoll.pc installed/gpucoll.pc
gpucoll.pc: packaging/gpucoll.pc.in Makefile
	$(AM_V_GEN)$(call write_pc,$(abs_srcdir)/include,$(abs_builddir)/.libs)
installed/gpucoll.pc: packaging/gpucoll.pc.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(call write_pc,$(includedir),$(libdir))

# What a program with device buffers needs, with or without CUDA.
if WITH_CUDA
APP_CPPFLAGS = $(MPI_CPPFLAGS) $(CUDA_CPPFLAGS) -DGPUCOLL_WITH_CUDA
APP_LIBS = $(MPI_LIBS) $(CUDART_LIBS)
else
APP_CPPFLAGS = $(MPI_CPPFLAGS)
APP_LIBS = $(MPI_LIBS)
endif
%.o: %.cu
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) $(NVCC_FLAGS) -DGPUCOLL_WITH_CUDA -c -o $@ $<

include tools/Makefile.am
include examples/Makefile.am
include tests/Makefile.am

# Preprocessor flags under which every source file compiles, from the top source folder.
.PHONY: lint-flags
lint-flags:
	@echo -I. -Iinclude -Iompi/mca/coll/gpucoll -idirafter ompi/mca/coll/gpucoll/fallback \
	  $(VERSION_CPPFLAGS) $(COMPONENT_CPPFLAGS) $(COMPONENT_CFLAGS) $(APP_CPPFLAGS) $(UCX_CPPFLAGS) \
	  $(source_cppflags)
