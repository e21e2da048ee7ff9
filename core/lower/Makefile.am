libgpucoll_engine_la_SOURCES += \
  %D%/binder.cpp \
  %D%/binder.hpp \
  %D%/legs.cpp \
  %D%/legs.hpp \
  %D%/line.cpp \
  %D%/line.hpp \
  %D%/linker.cpp \
  %D%/linker.hpp \
  %D%/sprint.cpp \
  %D%/sprint.hpp \
  %D%/weights.hpp
