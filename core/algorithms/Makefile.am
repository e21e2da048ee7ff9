libgpucoll_engine_la_SOURCES += \
  %D%/aggregated.cpp \
  %D%/algorithms.cpp \
  %D%/algorithms.hpp \
  %D%/bruck.cpp \
  %D%/chain.cpp \
  %D%/cluster.cpp \
  %D%/cluster.hpp \
  %D%/collnet.cpp \
  %D%/double_tree.cpp \
  %D%/doubling.cpp \
  %D%/doubling.hpp \
  %D%/mesh.hpp \
  %D%/nvls.cpp \
  %D%/nvls_steps.hpp \
  %D%/one_shot.cpp \
  %D%/pairwise.cpp \
  %D%/plan.hpp \
  %D%/rails.cpp \
  %D%/ring.cpp \
  %D%/rings.cpp \
  %D%/table.hpp \
  %D%/task.hpp \
  %D%/tree.cpp \
  %D%/two_shot.cpp \
  %D%/zero_copy.cpp
