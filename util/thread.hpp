// Starts gpucoll's own threads.
#pragma once

#include <pthread.h>

#include <thread>

#include "util/error.hpp"

namespace gpucoll {

inline thread_local bool is_own_thread = false;

/// Debuggers and `top` show `name`, which may have up to 15 characters.
template <class Body>
std::thread start_thread(const char* name, const Body& body) try {
  std::thread thread([body] {
    is_own_thread = true;
    body();
  });
  pthread_setname_np(thread.native_handle(), name);
  return thread;
} catch (const std::system_error& error) {
  throw failure_of("pthread_create", error.code().value());
}

}  // namespace gpucoll
