libgpucoll_engine_la_SOURCES += \
  %D%/binder.cpp \
  %D%/binder.hpp \
  %D%/ll_binder.cpp \
  %D%/lower.cpp \
  %D%/lower.hpp \
  %D%/weights.hpp
