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
Candidate price(const Method& method, const SelectionKey& selection);

/// Every way to run a call, collnets and plans that do not scale included.
std::vector<Candidate> list_candidates(const SelectionKey& selection);

/// The quickest that a wish allows. What cannot be had of it is left to the model.
Candidate choose(const SelectionKey& selection, const Override& forced);

/// A team's choices. Sizes that agree in their first three bits share a method, so that few calls
/// have to wait for the model.
class Choices {
 public:
  Route route(const SelectionKey& selection, const Override& forced);
  const Method& method(const SelectionKey& selection, const Override& forced);

  /// What `route` chooses for.
  static SelectionKey typical_of(SelectionKey selection);

 private:
  struct Choice {
    SelectionKey selection;
    Override forced;
    Method method;
  };

  std::unordered_multimap<uint64_t, Choice> by_size_;
};

}  // namespace gpucoll
