libgpucoll_engine_la_SOURCES += \
  %D%/collective_setup.cpp \
  %D%/collective_setup.hpp \
  %D%/collectives.cpp \
  %D%/dispatch.cpp \
  %D%/dispatch.hpp \
  %D%/launch.hpp \
  %D%/sendrecv.cpp \
  %D%/stream_comm.cpp \
  %D%/stream_comm.hpp \
  %D%/stream_matcher.cpp \
  %D%/stream_matcher.hpp \
  %D%/stream_op.cpp \
  %D%/stream_op.hpp \
  %D%/stream_resources.cpp \
  %D%/stream_resources.hpp \
  %D%/stream_timer.cpp \
  %D%/stream_timer.hpp \
  %D%/stream_watchdog.cpp \
  %D%/stream_watchdog.hpp \
  %D%/window.cpp \
  %D%/window.hpp
