// An override is the part of a route that a parameter, a tuning file or a tool fixes.
#pragma once

#include <array>

#include "core/tuning/route.hpp"

namespace gpucoll {

#define GPUCOLL_NAME(name) #name,
#define GPUCOLL_SECOND_NAME(NAME, name) #name,
inline constexpr std::array kCollectiveNames = {GPUCOLL_COLLECTIVES(GPUCOLL_NAME) "reduce_local"};
inline constexpr std::array kAlgorithmNames = {GPUCOLL_ALGORITHMS(GPUCOLL_SECOND_NAME)};
inline constexpr std::array kProtocolNames = {GPUCOLL_PROTOCOLS(GPUCOLL_SECOND_NAME)};
#undef GPUCOLL_NAME
#undef GPUCOLL_SECOND_NAME

/// The cost model chooses whatever is left at zero.
struct Override {
  gpucoll_algorithm algorithm = GPUCOLL_ALGORITHM_AUTO;
  gpucoll_protocol protocol = GPUCOLL_PROTOCOL_AUTO;
  int max_channels = 0;
  uint32_t max_chunk_bytes = 0;
  std::optional<Algorithm> exact{};  ///< lets a tool single out one algorithm of a family

  friend bool operator==(const Override&, const Override&) = default;

  [[nodiscard]] bool names(Algorithm candidate) const;
  /// Whether ranks must export their buffers, however small.
  [[nodiscard]] bool needs_exports() const {
    return algorithm == GPUCOLL_ALGORITHM_ZERO_COPY || algorithm == GPUCOLL_ALGORITHM_DELEGATED;
  }
};

/// The override that forces exactly this method.
Override override_for(const Method& method);

}  // namespace gpucoll
