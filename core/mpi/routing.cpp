#include "core/mpi/routing.hpp"

namespace gpucoll {
namespace {

uint64_t largest(std::span<const Block> blocks) {
  uint64_t bytes = 0;
  for (const Block& block : blocks) bytes = std::max(bytes, block.bytes);
  return bytes;
}

/// A neighbourhood allgather lists one block several times over.
uint64_t distinct_bytes(std::span<const Block> blocks) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i == 0 || blocks[i].offset != blocks[i - 1].offset) bytes += blocks[i].bytes;
  }
  return bytes;
}

void read_offers(const Given& given, Situation& situation) {
  situation.hardware = given.roster.hardware(given.transport());
  situation.hardware.links.multicast &= given.capabilities.links.multicast;
  situation.mappable =
      given.capabilities.fallback < Status::no_mapping_now && given.roster.all_near();
  situation.ordered = std::ranges::any_of(given.descriptors, &CallDescriptor::ordered);
  situation.packed = std::ranges::any_of(given.descriptors, &CallDescriptor::packed);
  uint64_t most_sent = 0;
  for (const CallDescriptor* descriptor : given.descriptors) {
    const Buffers buffers = descriptor->buffers();
    const uint64_t sent = largest(buffers.input);
    const uint64_t received = largest(buffers.output);
    situation.largest_block_bytes = std::max({situation.largest_block_bytes, sent, received});
    situation.mappable = situation.mappable && (sent == 0 || descriptor->input.allocation != 0) &&
                         (received == 0 || descriptor->output.allocation != 0);
    if (given.pattern != Pattern::exchange) continue;
    most_sent = std::max(most_sent, distinct_bytes(buffers.input));
    situation.degree = std::max<int>(situation.degree, buffers.input.size());
  }
  if (most_sent > 0)
    situation.like_blocks = std::max<int>(1, most_sent / situation.largest_block_bytes);
}

void read_capabilities(const Given& given, Situation& situation) {
  const uint64_t signed_bytes = given.descriptors[0]->signature.bytes;
  situation.hardware = Roster::across_nodes(given.capabilities.links, given.transport());
  situation.largest_block_bytes =
      !is_exchange(given.pattern) ? std::max(largest(given.own.input), largest(given.own.output))
      : signed_bytes != 0         ? signed_bytes
                                  : Situation::kUnknownBytes;
  situation.degree = given.capabilities.degree;
}

Situation situation_of(const Given& given) {
  const Signature& signature = given.descriptors[0]->signature;
  Situation situation{signature.collective, given.pattern, &given.team.cluster(), {}, 0};
  situation.blocking = given.form == GPUCOLL_BLOCKING;
  given.team.spans_nodes() ? read_capabilities(given, situation) : read_offers(given, situation);
  situation.obey(given.edition.settings, signature.reducer, signature.scaling);
  return situation;
}

/// Where a set-up has failed, the rank that knows why has spoken.
void explain_refusal(const Given& given, const Situation& situation) {
  if (given.team.index() > 0 || situation.ranks() == 1 || !admits(Algorithm::nvls, given.pattern))
    return;
  const char* reason = given.roster.multicast_obstacle();
  if (reason == nullptr && given.capabilities.links.multicast && given.team.rank() == 0)
    reason = nvls_obstacle(situation);
  if (reason == nullptr) return;
  given.process.say_once(reason, text("nvls cannot serve ", kCollectiveNames[situation.collective],
                                      " on ", given.process.job.host, ", since ", reason,
                                      ". The cost model chooses another algorithm."));
}

}  // namespace

std::optional<Route> find_route(const Given& given) {
  std::optional<Overrides>& overrides = given.process.overrides;
  Situation situation = situation_of(given);
  const Wish wish = overrides && overrides->wish
                        ? *overrides->wish
                        : find_wish(given.edition.settings, given.process.rules, situation);
  Route route = given.team.choices.route(situation, wish);
  if (route.multicasts()) {
    const MulticastGroup::State state =
        given.process.set_up(given.endpoint->wiring().multicast(given.roster));
    if (state == MulticastGroup::State::pending) return std::nullopt;
    if (state == MulticastGroup::State::failed) {
      given.capabilities.links.multicast = situation.hardware.links.multicast = false;
      route = given.team.choices.route(situation, wish);
    }
  } else if (wish.names(Algorithm::nvls)) {
    explain_refusal(given, situation);
  }
  if (overrides) {
    overrides->last_situation = situation;
    overrides->last_route = route;
    overrides->multicast_obstacle = given.roster.multicast_obstacle();
  }
  return route;
}

}  // namespace gpucoll
