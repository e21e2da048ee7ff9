libgpucoll_engine_la_SOURCES += \
  %D%/device.hpp \
  %D%/doorbell_writer.cpp \
  %D%/doorbell_writer.hpp \
  %D%/faulty_device.cpp \
  %D%/faulty_device.hpp \
  %D%/fd_socket.cpp \
  %D%/fd_socket.hpp \
  %D%/launcher.hpp

include %D%/cpu/Makefile.am
include %D%/cuda/Makefile.am
