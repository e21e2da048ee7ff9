// What ranks say about one attempt to prepare a call. Votes are combined within a node, and then
// across nodes.
#pragma once

#include "core/call/call.hpp"
#include "core/tuning/selection_key.hpp"
#include "util/error.hpp"

namespace gpucoll {

/// The outcome of an attempt on one rank. All ranks act on the maximum.
enum class Status : uint8_t {
  ready,
  again,           ///< The rank needs something that a peer publishes during this attempt.
  no_mapping_now,  ///< An old mapping blocks a new one, or one VMM or pool buffer cannot be mapped.
  // The next three fallbacks also apply to the team's later calls.
  no_zero_copy,
  no_peer_memory,
  no_kernels,
  stock,    ///< All ranks stage this call.
  refused,  ///< The call belongs to the stock component, and some ranks may be inside it already.
};

/// What the route depends on, and one node cannot know about the others. Each node votes with the
/// values that it last heard. If the nodes' values differ, all combine them and prepare again.
struct Capabilities {
  Links links{};
  int degree = 0;  ///< The maximum number of peers that a rank has in this call.
  Status fallback = Status::ready;
  bool mappable = true;  ///< In this call, the ranks of each node can map each other's buffers.

  friend bool operator==(const Capabilities&, const Capabilities&) = default;

  void include(const Capabilities& other) {
    links.include(other.links);
    degree = std::max(degree, other.degree);
    fallback = std::max(fallback, other.fallback);
    mappable = mappable && other.mappable;
  }
};

/// Where the buffers of some voting ranks lie. A rank without data has none.
struct Memories {
  bool device = false;
  bool host = false;     ///< A rank has only host buffers, and votes because it has been invited.
  bool invites = false;  ///< Ranks that have not voted should do so next time. See `Invitations`.
  int lead_of_pageable = 0;  ///< See `CallBuffers::memories`.

  [[nodiscard]] bool only_host() const { return host && !device; }
  /// If this holds for a team, then it also holds for one of its nodes.
  [[nodiscard]] bool favour_stock() const { return only_host() || lead_of_pageable > 0; }
  void include(const Memories& other) {
    *this = {device || other.device, host || other.host, invites || other.invites,
             lead_of_pageable + other.lead_of_pageable};
  }
};

/// The combined vote of one or more ranks.
struct Vote {
  struct Caller {
    int rank;
    Signature signature;
  };

  Status status = Status::ready;
  bool speculates = false;  ///< All of these ranks run their kernels while the vote goes on.
  Memories memories{};
  int rank = 0;       ///< A rank that voted for `status`.
  uint64_t time = 0;  ///< The latest time that a rank has proposed. See `RunQueue`.
  Capabilities capabilities{};
  uint64_t size_checksum = 0;  ///< See `size_checksum_of`.
  Caller first{};
  Caller odd{};  ///< A rank whose call differs from that of `first`, if there is one.

  [[nodiscard]] bool calls_match() const {
    return odd.signature == first.signature && !first.signature.overruns;
  }
  void check_calls() const {
    if (calls_match()) return;
    if (const Caller& caller = first.signature.overruns ? first : odd; caller.signature.overruns) {
      throw Error(Error::Kind::argument,
                  "rank {} called {} with a buffer that runs past the end of its allocation",
                  caller.rank, caller.signature.describe());
    }
    if (first.signature.settings != odd.signature.settings) {
      throw Error(Error::Kind::usage,
                  "gpucoll's info keys differ between ranks {} and {} of a communicator. Give all "
                  "ranks the same.",
                  first.rank, odd.rank);
    }
    throw Error(Error::Kind::usage,
                "the ranks' calls do not match: rank {} called {}, and rank {} called {}",
                first.rank, first.signature.describe(), odd.rank, odd.signature.describe());
  }

  [[nodiscard]] bool passes() const {
    return status == Status::ready && size_checksum == 0 && calls_match();
  }

  void include(const Vote& other) {
    const Status theirs =
        capabilities == other.capabilities ? other.status : std::max(other.status, Status::again);
    if (theirs > status) {
      status = theirs;
      rank = other.rank;
    }
    speculates = speculates && other.speculates;
    memories.include(other.memories);
    time = std::max(time, other.time);
    capabilities.include(other.capabilities);
    size_checksum += other.size_checksum;
    if (calls_match()) {
      odd = other.first.signature == first.signature ? other.odd : other.first;
    }
  }
};

}  // namespace gpucoll
