libgpucoll_engine_la_SOURCES += \
  %D%/address_book.hpp \
  %D%/comm_config.cpp \
  %D%/comm_config.hpp \
  %D%/device_context.cpp \
  %D%/device_context.hpp \
  %D%/link_cache.cpp \
  %D%/link_cache.hpp \
  %D%/mappings.cpp \
  %D%/mappings.hpp \
  %D%/node_map.cpp \
  %D%/node_map.hpp \
  %D%/persistent_kernel_policy.cpp \
  %D%/persistent_kernel_policy.hpp \
  %D%/pool.cpp \
  %D%/pool.hpp \
  %D%/process.cpp \
  %D%/process.hpp \
  %D%/progress.cpp \
  %D%/progress.hpp \
  %D%/progress_thread.cpp \
  %D%/progress_thread.hpp \
  %D%/reachability.cpp \
  %D%/reachability.hpp \
  %D%/run_queue.hpp \
  %D%/sequence.hpp \
  %D%/team.cpp \
  %D%/team.hpp
