bin_PROGRAMS += tools/gpucoll-perf
tools_gpucoll_perf_CPPFLAGS = $(AM_CPPFLAGS) $(APP_CPPFLAGS)
tools_gpucoll_perf_LDADD = $(APP_LIBS) -ldl
tools_gpucoll_perf_SOURCES = tools/forms.hpp \
  tools/perf/collectives.cpp tools/perf/collectives.hpp tools/perf/gpu.hpp tools/perf/main.cpp \
  tools/perf/nccl.cpp tools/perf/nccl.hpp tools/perf/options.cpp tools/perf/options.hpp \
  tools/perf/report.cpp tools/perf/report.hpp tools/perf/workload.cpp tools/perf/workload.hpp

bin_SCRIPTS = tools/gpucoll-compare
EXTRA_DIST += tools/compare/main.py
CLEANFILES += tools/gpucoll-compare
tools/gpucoll-compare: tools/compare/main.py
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_SCRIPT) $< $@
