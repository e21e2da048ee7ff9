kernel_headers = \
  %D%/cuda/machine.cuh \
  %D%/cuda/multimem.cuh \
  %D%/executor/await.hpp \
  %D%/executor/dispatch.hpp \
  %D%/executor/executor.hpp \
  %D%/executor/ll_direct.hpp \
  %D%/executor/ll_ring.hpp \
  %D%/executor/persistent.hpp \
  %D%/executor/publisher.hpp \
  %D%/executor/sendrecv.hpp \
  %D%/executor/steps.hpp \
  %D%/executor/zero_copy_pipelined.hpp \
  %D%/executor/zero_copy_static.hpp \
  %D%/layout/copy.hpp \
  %D%/layout/transfer.hpp \
  %D%/program/base.hpp \
  %D%/program/doorbell.hpp \
  %D%/program/kernel_table.hpp \
  %D%/program/nvls_buffer.hpp \
  %D%/program/occupy.hpp \
  %D%/program/program.hpp \
  %D%/program/reducer.h \
  %D%/program/stream_flags.hpp \
  %D%/protocol/chunk.hpp \
  %D%/protocol/flagged.hpp \
  %D%/protocol/ll.hpp \
  %D%/protocol/ll128.hpp \
  %D%/protocol/multicast.hpp \
  %D%/protocol/simple.hpp \
  %D%/reduce/accumulator.hpp \
  %D%/reduce/elements.hpp \
  %D%/reduce/mean.hpp \
  %D%/reduce/minifloat.hpp \
  %D%/reduce/order.hpp \
  %D%/reduce/reduce.hpp \
  %D%/reduce/scale.hpp \
  %D%/reduce/switch_mean.hpp
libgpucoll_engine_la_SOURCES += $(kernel_headers)

if WITH_CUDA
nodist_libgpucoll_engine_la_SOURCES = kernels/cuda/kernels.fatbin.c
kernels/cuda/kernels.fatbin: kernels/cuda/kernels.cu $(kernel_headers) Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) $(NVCC_FLAGS) -fatbin -o $@ $<
kernels/cuda/kernels.fatbin.c: kernels/cuda/kernels.fatbin
	$(AM_V_GEN)$(BIN2C) --const --type longlong --name gpucoll_fatbin $< >$@
endif
EXTRA_DIST += kernels/cuda/kernels.cu
CLEANFILES += kernels/cuda/kernels.fatbin kernels/cuda/kernels.fatbin.c
