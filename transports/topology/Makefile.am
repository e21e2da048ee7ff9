libgpucoll_engine_la_SOURCES += \
  %D%/discover.cpp \
  %D%/file.cpp \
  %D%/nvml.cpp \
  %D%/nvml.hpp \
  %D%/ports.cpp \
  %D%/rates.hpp \
  %D%/ring_order.cpp \
  %D%/site.cpp \
  %D%/routes.cpp \
  %D%/routes.hpp \
  %D%/topology.cpp \
  %D%/topology.hpp
