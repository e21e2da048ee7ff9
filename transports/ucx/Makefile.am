libgpucoll_engine_la_SOURCES += \
  %D%/announcement.hpp \
  %D%/chunk_queue.cpp \
  %D%/chunk_queue.hpp \
  %D%/data_worker.cpp \
  %D%/data_worker.hpp \
  %D%/flow.cpp \
  %D%/flow.hpp \
  %D%/limits.hpp \
  %D%/ll_flags.hpp \
  %D%/network.cpp \
  %D%/network.hpp \
  %D%/port.cpp \
  %D%/port.hpp \
  %D%/proxy.cpp \
  %D%/proxy.hpp \
  %D%/proxy_thread.cpp \
  %D%/proxy_thread.hpp \
  %D%/setup.cpp \
  %D%/setup.hpp \
  %D%/slots.cpp \
  %D%/slots.hpp \
  %D%/wire.hpp \
  %D%/worker.hpp

if WITH_UCX
libgpucoll_engine_la_SOURCES += \
  %D%/context.cpp \
  %D%/context.hpp \
  %D%/library.cpp \
  %D%/library.hpp \
  %D%/worker.cpp
else
libgpucoll_engine_la_SOURCES += %D%/absent.cpp
endif
