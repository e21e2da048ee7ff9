#pragma once

#include <cstdio>

#include "util/error.hpp"

namespace gpucoll {

/// Writes a line to standard error in one piece, so that ranks do not interleave within it.
template <class... Parts>
void say(const Parts&... parts) {
  std::fputs(text("gpucoll: ", parts..., '\n').c_str(), stderr);
}

}  // namespace gpucoll
