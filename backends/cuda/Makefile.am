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
  %D%/idle_check.hpp \
  %D%/launch_graphs.cpp \
  %D%/launch_graphs.hpp \
  %D%/module.cpp \
  %D%/module.hpp \
  %D%/own_handles.hpp \
  %D%/shareable.cpp \
  %D%/shareable.hpp \
  %D%/stream_launcher.hpp
else
libgpucoll_engine_la_SOURCES += %D%/absent.cpp
endif
