libgpucoll_engine_la_SOURCES += \
  %D%/agreement.cpp \
  %D%/agreement.hpp \
  %D%/errors.cpp \
  %D%/errors.hpp \
  %D%/internode_vote.cpp \
  %D%/internode_vote.hpp \
  %D%/last_calls.cpp \
  %D%/last_calls.hpp \
  %D%/message_proxy.cpp \
  %D%/message_proxy.hpp \
  %D%/offer.cpp \
  %D%/offer.hpp \
  %D%/size_checksum.hpp \
  %D%/watchdog.cpp \
  %D%/watchdog.hpp
