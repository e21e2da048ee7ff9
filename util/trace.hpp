// NVTX ranges, in the domain "gpucoll". They cost nothing unless a profiler is attached.
#pragma once

#include <string>

namespace gpucoll {

class Trace {
 public:
  template <class Describe>
  explicit Trace(Describe describe) : open_(wanted()) {
    if (open_) push(describe());
  }

  ~Trace() {
    if (open_) pop();
  }

  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

 private:
  static bool wanted();
  static void push(const std::string& message);
  static void pop();

  bool open_;
};

}  // namespace gpucoll
