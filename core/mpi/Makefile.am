libgpucoll_engine_la_SOURCES += \
  %D%/barrier.hpp \
  %D%/buffer.cpp \
  %D%/buffer.hpp \
  %D%/collnet.cpp \
  %D%/collnet.hpp \
  %D%/engine.cpp \
  %D%/engine.hpp \
  %D%/flight.cpp \
  %D%/flight.hpp \
  %D%/graph_check.cpp \
  %D%/graph_check.hpp \
  %D%/host_copy.cpp \
  %D%/host_copy.hpp \
  %D%/kept_args.hpp \
  %D%/operation.cpp \
  %D%/operation.hpp \
  %D%/packed_types.hpp \
  %D%/preparation.cpp \
  %D%/preparation.hpp \
  %D%/request.cpp \
  %D%/request.hpp \
  %D%/routing.cpp \
  %D%/routing.hpp \
  %D%/staging.cpp \
  %D%/staging.hpp \
  %D%/wide_average.cpp \
  %D%/wide_average.hpp
