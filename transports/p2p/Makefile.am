libgpucoll_engine_la_SOURCES += \
  %D%/p2p.hpp \
  %D%/peer_access.cpp \
  %D%/peer_access.hpp
