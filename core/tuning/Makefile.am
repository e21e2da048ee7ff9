libgpucoll_engine_la_SOURCES += \
  %D%/choice.cpp \
  %D%/choice.hpp \
  %D%/cluster_route.cpp \
  %D%/cost.cpp \
  %D%/cost.hpp \
  %D%/gpu_sharing.hpp \
  %D%/grammar.cpp \
  %D%/grammar.hpp \
  %D%/node_route.cpp \
  %D%/override.hpp \
  %D%/parameters.cpp \
  %D%/parameters.h \
  %D%/route.cpp \
  %D%/route.hpp \
  %D%/rules.cpp \
  %D%/rules.hpp \
  %D%/selection_key.cpp \
  %D%/selection_key.hpp \
  %D%/spelling.cpp \
  %D%/spelling.hpp \
  %D%/work.cpp \
  %D%/work.hpp
