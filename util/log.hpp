// Messages for people. They go to functions that the host program provides. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_set>

#include "util/error.hpp"

namespace gpucoll {

class Log {
 public:
  Log(void (*print)(const char* message), void (*warn)(const char* topic, const char* message))
      : print_(print), warn_(warn) {}

  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) const {
    print_(fmt::format(format, std::forward<Args>(args)...).c_str());
  }

  /// The host may merge the warnings that many ranks give on one topic.
  template <class... Args>
  void warn(const char* topic, fmt::format_string<Args...> format, Args&&... args) {
    const std::string message = fmt::format(format, std::forward<Args>(args)...);
    warn_(topic, message.c_str());
    const std::lock_guard lock(mutex_);
    warnings_ += message + '\n';
  }

  template <class... Args>
  void warn_once(const char* topic, fmt::format_string<Args...> format, Args&&... args) {
    if (is_new(topic)) warn(topic, format, std::forward<Args>(args)...);
  }

  /// Returns true the first time that it is called with this subject.
  bool is_new(const std::string& subject) {
    const std::lock_guard lock(mutex_);
    return subjects_.insert(subject).second;
  }

  /// Returns all warnings so far, one on each line.
  [[nodiscard]] std::string warnings() const {
    const std::lock_guard lock(mutex_);
    return warnings_;
  }

 private:
  void (*print_)(const char*);
  void (*warn_)(const char*, const char*);
  mutable std::mutex mutex_;
  std::unordered_set<std::string> subjects_;
  std::string warnings_;
};

}  // namespace gpucoll
