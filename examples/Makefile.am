if WITH_CUDA
noinst_PROGRAMS += examples/allreduce
examples_allreduce_CPPFLAGS = $(APP_CPPFLAGS)
examples_allreduce_LDADD = $(APP_LIBS) -lstdc++
examples_allreduce_SOURCES = examples/allreduce.c
endif
