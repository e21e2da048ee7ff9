// From the ranks' posts to the route that all of them take.
#pragma once

#include "core/context/team.hpp"
#include "core/mpi/buffer.hpp"

namespace gpucoll {

/// What a rank has, once all of its node have posted.
struct Given {
  Process& process;
  Team& team;
  const NodeMap& node_map;
  std::span<CallDescriptor* const> descriptors;
  Pattern pattern;
  gpucoll_form form;
  Capabilities& capabilities;
  Buffers own;
  const CommConfig::Snapshot& config;
  const Reduction& reduction;
  const std::shared_ptr<DeviceContext>& device_context;  ///< null on an idle rank
  const Buffer& input;
  const Buffer& output;
  bool exposes_input;

  [[nodiscard]] TransportKind transport() const {
    return capabilities.fallback < Status::no_peer_memory ? TransportKind::p2p : TransportKind::shm;
  }
};

/// Empty while the multicast window that it needs is being set up. If that fails, it takes
/// multicast out of the terms.
std::optional<Route> find_route(const Given& given);

}  // namespace gpucoll
