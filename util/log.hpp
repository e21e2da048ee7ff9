#pragma once

#include <cstdio>

#include "util/error.hpp"

namespace gpucoll {

/// Writes a line to standard error in one piece, so that ranks do not interleave within it.
template <class... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print(stderr, "gpucoll: {}\n", fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gpucoll
