libgpucoll_engine_la_SOURCES += \
  %D%/files.cpp \
  %D%/job_report.cpp \
  %D%/job_report.hpp \
  %D%/summary.cpp \
  %D%/summary.hpp \
  %D%/text.cpp
