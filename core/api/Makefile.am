libgpucoll_engine_la_SOURCES += \
  %D%/bridge.cpp \
  %D%/bridge.h \
  %D%/tool_hooks.hpp

libgpucoll_la_SOURCES += \
  %D%/communicators.cpp \
  %D%/entry.cpp \
  %D%/entry.hpp \
  %D%/handles.cpp \
  %D%/stream_calls.cpp
