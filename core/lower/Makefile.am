libgpucoll_engine_la_SOURCES += \
  %D%/binder.cpp \
  %D%/binder.hpp \
  %D%/linker.cpp \
  %D%/linker.hpp \
  %D%/ll_binder.cpp \
  %D%/weights.hpp
