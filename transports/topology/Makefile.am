libgpucoll_engine_la_SOURCES += \
  %D%/discover.cpp \
  %D%/file.cpp \
  %D%/rates.hpp \
  %D%/ring_order.cpp \
  %D%/topology.cpp \
  %D%/topology.hpp
