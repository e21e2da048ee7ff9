libgpucoll_engine_la_SOURCES += \
  %D%/emulated.cpp \
  %D%/group.cpp \
  %D%/group.hpp \
  %D%/object.hpp \
  %D%/self_test.cpp \
  %D%/self_test.hpp

if WITH_NVLS
libgpucoll_engine_la_SOURCES += \
  %D%/cuda.cpp \
  %D%/driver.hpp
else
libgpucoll_engine_la_SOURCES += %D%/absent.cpp
endif
