# The manual is installed in the same folders as in the source tree, so that its links work there.
nobase_dist_doc_DATA = CONTRIBUTING.md LICENSE NEWS.md README.md \
  %D%/algorithms.md \
  %D%/allreduce.png \
  %D%/api.md \
  %D%/benchmarks.md \
  %D%/cluster.md \
  %D%/coverage.md \
  %D%/glossary.md \
  %D%/gpucoll-info.md \
  %D%/install.md \
  %D%/nccl.md \
  %D%/nvls.md \
  %D%/parameters.md \
  %D%/performance.md \
  %D%/profiling.md \
  %D%/python.md \
  %D%/timeline.png \
  %D%/topology.md \
  %D%/troubleshooting.md \
  %D%/tuning.md \
  %D%/tutorial.md \
  %D%/internals/agreement.md \
  %D%/internals/architecture.md \
  %D%/internals/averages.md \
  %D%/internals/call-path.md \
  %D%/internals/coexistence.md \
  %D%/internals/cost-model.md \
  %D%/internals/diagnostics.md \
  %D%/internals/nccl-front-end.md \
  %D%/internals/network.md \
  %D%/internals/nvls.md \
  %D%/internals/testing.md \
  %D%/internals/threads.md
