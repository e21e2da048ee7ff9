libgpucoll_engine_la_SOURCES += \
  %D%/descriptor.hpp \
  %D%/error.hpp \
  %D%/hash.hpp \
  %D%/json_file.cpp \
  %D%/json_file.hpp \
  %D%/log.hpp \
  %D%/periodic_checks.hpp \
  %D%/rank_list.hpp \
  %D%/settings.h \
  %D%/statistics.hpp \
  %D%/thread.hpp \
  %D%/trace.cpp \
  %D%/trace.hpp
