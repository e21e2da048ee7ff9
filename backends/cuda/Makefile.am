libgpucoll_engine_la_SOURCES += \
  %D%/cuda.hpp

if WITH_CUDA
libgpucoll_engine_la_SOURCES += \
  %D%/backend.cpp \
  %D%/context.cpp \
  %D%/context.hpp \
  %D%/device.cpp \
  %D%/driver.cpp \
  %D%/driver.hpp \
  %D%/host_memory.cpp \
  %D%/host_memory.hpp \
  %D%/idle_check.cpp \
  %D%/idle_check.hpp \
  %D%/module.cpp \
  %D%/module.hpp \
  %D%/properties.cpp \
  %D%/stream_launcher.cpp
else
libgpucoll_engine_la_SOURCES += %D%/absent.cpp
endif
