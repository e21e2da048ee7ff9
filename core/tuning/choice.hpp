// Lists the routes that can serve a call, and chooses the one that the cost model finds fastest.
#pragma once

#include <unordered_map>

#include "core/tuning/override.hpp"

namespace gpucoll {

struct Candidate {
  Method method;
  Route route;
  double microseconds;  ///< estimated
};

/// Lays out a method that can serve the call, and estimates its time.
Candidate estimate_method(const Method& method, const SelectionKey& selection);

/// Every route for a call, including those that the model never chooses by itself.
std::vector<Candidate> list_candidates(const SelectionKey& selection);

/// The fastest candidate that the override allows. The parts that cannot be met are ignored.
Candidate choose(const SelectionKey& selection, const Override& forced);

/// A team's cache of chosen methods. Sizes that agree in their three leading bits share a method,
/// so that few calls have to run the cost model.
class RouteCache {
 public:
  Route route(const SelectionKey& selection, const Override& forced);
  const Method& method(const SelectionKey& selection, const Override& forced);

  /// The key with its size rounded up to the size for which the cache chooses.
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
