libgpucoll_engine_la_SOURCES += \
  %D%/arithmetic.cpp \
  %D%/arithmetic.hpp \
  %D%/cpu.cpp \
  %D%/cpu.hpp \
  %D%/grid.cpp \
  %D%/grid.hpp \
  %D%/grid_on.hpp \
  %D%/guarded.cpp \
  %D%/guarded.hpp \
  %D%/machine.hpp \
  %D%/segment.cpp \
  %D%/segment.hpp \
  %D%/wide_mean.cpp \
  %D%/wide_mean.hpp
