libgpucoll_engine_la_SOURCES += \
  %D%/node_links.cpp \
  %D%/node_links.hpp \
  %D%/shm/shm.hpp \
  %D%/transport.hpp

include %D%/nvls/Makefile.am
include %D%/p2p/Makefile.am
include %D%/topology/Makefile.am
include %D%/ucx/Makefile.am
