libgpucoll_engine_la_SOURCES += \
  %D%/call.cpp \
  %D%/call.hpp \
  %D%/datatype.cpp \
  %D%/datatype.hpp \
  %D%/op_registry.cpp \
  %D%/op_registry.hpp \
  %D%/piece.hpp \
  %D%/placement.cpp \
  %D%/placement.hpp \
  %D%/services.h
