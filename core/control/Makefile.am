libgpucoll_engine_la_SOURCES += \
  %D%/shm_control.cpp \
  %D%/shm_control.hpp \
  %D%/shm_segment.hpp \
  %D%/vote.hpp \
  %D%/vote_inbox.cpp \
  %D%/vote_inbox.hpp
