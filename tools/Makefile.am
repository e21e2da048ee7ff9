bin_PROGRAMS += tools/gpucoll-info tools/gpucoll-perf
dist_man1_MANS = tools/compare/gpucoll-compare.1 tools/info/gpucoll-info.1 tools/perf/gpucoll-perf.1
noinst_LTLIBRARIES = tools/libperf.la

# -R lets the tools find the library before ldconfig has run.
tool_cppflags = $(AM_CPPFLAGS) $(APP_CPPFLAGS)
tool_ldflags = -R $(libdir) -R $(pkglibdir)
tool_libs = tools/libperf.la libgpucoll.la libgpucoll-engine.la $(APP_LIBS) -ldl -lfmt

# The code that both tools share: it calls collectives and checks their results.
tools_libperf_la_CPPFLAGS = $(tool_cppflags)
tools_libperf_la_SOURCES = tools/command_line.hpp tools/forms.hpp tools/job.hpp \
  tools/perf/collectives.cpp tools/perf/collectives.hpp \
  tools/perf/gpu.hpp tools/perf/memory.cpp tools/perf/memory.hpp \
  tools/perf/workload.cpp tools/perf/workload.hpp

tools_gpucoll_perf_CPPFLAGS = $(tool_cppflags)
tools_gpucoll_perf_LDFLAGS = $(tool_ldflags)
tools_gpucoll_perf_LDADD = $(tool_libs)
tools_gpucoll_perf_SOURCES = tools/perf/main.cpp \
  tools/perf/nccl.cpp tools/perf/nccl.hpp tools/perf/options.cpp tools/perf/options.hpp \
  tools/perf/report.cpp tools/perf/report.hpp tools/perf/streams.cpp tools/perf/streams.hpp \
  tools/perf/tune.cpp tools/perf/tune.hpp
if WITH_CUDA
tools_gpucoll_perf_LDADD += tools/perf/own_kernel.o
endif
tools/perf/own_kernel.o: tools/perf/gpu.hpp
EXTRA_DIST += tools/perf/own_kernel.cu

tools_gpucoll_info_CPPFLAGS = $(tool_cppflags)
tools_gpucoll_info_LDFLAGS = $(tool_ldflags)
tools_gpucoll_info_LDADD = $(tool_libs)
tools_gpucoll_info_SOURCES = tools/info/commands.hpp tools/info/findings.cpp \
  tools/info/machine.cpp tools/info/machine.hpp tools/info/main.cpp tools/info/options.cpp \
  tools/info/options.hpp tools/info/picture.cpp tools/info/plans.cpp tools/info/self_test.cpp

# gpucoll-compare is installed as one zip archive, which Python runs directly.
bin_SCRIPTS = tools/gpucoll-compare
compare_modules = tools/compare/__main__.py tools/compare/chart.py tools/compare/contenders.py \
  tools/compare/osu.py tools/compare/perf.py tools/compare/results.py tools/compare/tables.py
EXTRA_DIST += $(compare_modules)
CLEANFILES += tools/gpucoll-compare
# The archive is made from copies, because packagers date sources to 1970, which zip cannot store.
tools/gpucoll-compare: $(compare_modules) Makefile
	$(AM_V_GEN)$(MKDIR_P) $@.d && $(INSTALL_DATA) $(filter %.py,$^) $@.d && \
	  sed -i 's/@VERSION[@]/$(VERSION)/' $@.d/__main__.py && \
	  $(PYTHON) -m zipapp $@.d -p '/usr/bin/env python3' -o $@ && rm -r $@.d
