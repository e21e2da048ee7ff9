// A vote: what some ranks say of one attempt at a call. Ballots add up, in a node and across
// nodes.
#pragma once

#include "core/call/call.hpp"
#include "core/tuning/selection_key.hpp"
#include "util/error.hpp"

namespace gpucoll {

/// What a rank says of an attempt to prepare a call. The greatest of all ranks' holds.
enum class Status : uint8_t {
  ready,
  again,           ///< it needs something that a peer publishes in this very attempt
  no_mapping_now,  ///< an old mapping, which cannot be closed yet, is in the way of a new one
  // The next three also hold for the team's later calls.
  no_zero_copy,
  no_peer_memory,
  no_kernels,
  stock,
  refused,  ///< some rank has gone to the stock component without voting
};

/// What a route across nodes depends on, and a node cannot know of the others. Each assumes what it
/// last heard. If the votes show that they assumed differently, all prepare again.
struct Capabilities {
  Links links{};
  int degree = 0;  ///< the most peers that a rank has in this call
  Status fallback = Status::ready;

  friend bool operator==(const Capabilities&, const Capabilities&) = default;

  void include(const Capabilities& other) {
    links.include(other.links);
    degree = std::max(degree, other.degree);
    fallback = std::max(fallback, other.fallback);
  }
};

struct Vote {
  /// A rank, and what it called.
  struct Caller {
    int rank;
    Signature signature;
  };

  Status status = Status::ready;
  int rank = 0;       ///< one that gave it
  uint64_t time = 0;  ///< the latest that was proposed
  Capabilities capabilities{};
  uint64_t size_checksum = 0;  ///< across nodes: see `size_checksum_of`
  Caller first{};
  Caller odd{};  ///< one whose call differs from the first's, if any does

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
    time = std::max(time, other.time);
    capabilities.include(other.capabilities);
    size_checksum += other.size_checksum;
    if (calls_match()) {
      odd = other.first.signature == first.signature ? other.odd : other.first;
    }
  }
};

}  // namespace gpucoll
