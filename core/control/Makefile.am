libgpucoll_engine_la_SOURCES += \
  %D%/call_record.hpp \
  %D%/profile_table.hpp \
  %D%/invitations.hpp \
  %D%/shm_control.cpp \
  %D%/shm_control.hpp \
  %D%/shm_segment.hpp \
  %D%/vote.hpp \
  %D%/vote_inbox.cpp \
  %D%/vote_inbox.hpp
