EXTRA_DIST += examples/conjugate_gradients.cu examples/matmul.cu examples/train.py

if WITH_CUDA
noinst_PROGRAMS += examples/allreduce examples/conjugate_gradients
examples_allreduce_CPPFLAGS = $(APP_CPPFLAGS)
examples_allreduce_LDADD = $(APP_LIBS) -lstdc++
examples_allreduce_SOURCES = examples/allreduce.c examples/check.h

examples_conjugate_gradients_SOURCES =
examples_conjugate_gradients_LDFLAGS = -no-install
examples_conjugate_gradients_LDADD = examples/conjugate_gradients.o libgpucoll.la $(APP_LIBS) -lstdc++ -lm
examples_conjugate_gradients_DEPENDENCIES = examples/conjugate_gradients.o libgpucoll.la

if WITH_CUBLAS
noinst_PROGRAMS += examples/matmul
examples_matmul_SOURCES =
examples_matmul_LDFLAGS = -R $(CUDA_LIBDIR)
examples_matmul_LDADD = examples/matmul.o $(APP_LIBS) -lcublas -lstdc++
examples_matmul_DEPENDENCIES = examples/matmul.o

noinst_PROGRAMS += examples/matmul_nccl
examples_matmul_nccl_CPPFLAGS = -I$(srcdir)/include $(CUDA_CPPFLAGS)
examples_matmul_nccl_LDFLAGS = -no-install -R $(CUDA_LIBDIR)
examples_matmul_nccl_LDADD = libgpucoll-nccl.la $(CUDART_LIBS) -lcublas -lstdc++
endif
endif

examples/%.o: examples/%.cu examples/check.h include/gpucoll.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	  $(NVCC) $(NVCC_FLAGS) --extended-lambda -I$(srcdir)/include $(MPI_CPPFLAGS) -c -o $@ $<
