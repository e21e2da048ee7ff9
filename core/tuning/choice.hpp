// The candidates for a call, and the choice among them.
#pragma once

#include <limits>
#include <unordered_map>

#include "core/tuning/override.hpp"

namespace gpucoll {

struct Candidate {
  /// The time of one with more peers than a kernel can have.
  static constexpr double kStaged = std::numeric_limits<double>::infinity();

  Method method;
  Route route;
  double microseconds;  ///< estimated
};

/// For a method that can serve the call.
Candidate price(const Method& method, const Situation& situation);

/// Every way to run a call, collnets and plans that do not scale included.
std::vector<Candidate> list_candidates(const Situation& situation);

/// The quickest that a wish allows. What cannot be had of it is left to the model.
Candidate choose(const Situation& situation, const Wish& wish);

/// A team's choices. Sizes that agree in their first three bits share a method, so that few calls
/// have to wait for the model.
class Choices {
 public:
  Route route(const Situation& situation, const Wish& wish);
  const Method& method(const Situation& situation, const Wish& wish);

  /// What `route` chooses for.
  static Situation typical_of(Situation situation);

 private:
  struct Choice {
    Situation situation;
    Wish wish;
    Method method;
  };

  std::unordered_multimap<uint64_t, Choice> by_size_;
};

}  // namespace gpucoll
