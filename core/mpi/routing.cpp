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
  situation.hardware.links.multicast &= given.terms.links.multicast;
  situation.mappable = given.terms.fallback < Verdict::no_mapping_now && given.roster.all_near();
  situation.ordered = std::ranges::any_of(given.posts, &Post::ordered);
  situation.packed = std::ranges::any_of(given.posts, &Post::packed);
  uint64_t most_sent = 0;
  for (const Post* post : given.posts) {
    const Buffers buffers = post->buffers();
    const uint64_t sent = largest(buffers.input);
    const uint64_t received = largest(buffers.output);
    situation.largest_block_bytes = std::max({situation.largest_block_bytes, sent, received});
    situation.mappable = situation.mappable && (sent == 0 || post->input.allocation != 0) &&
                         (received == 0 || post->output.allocation != 0);
    if (given.pattern != Pattern::exchange) continue;
    most_sent = std::max(most_sent, distinct_bytes(buffers.input));
    situation.degree = std::max<int>(situation.degree, buffers.input.size());
  }
  if (most_sent > 0)
    situation.like_blocks = std::max<int>(1, most_sent / situation.largest_block_bytes);
}

void read_terms(const Given& given, Situation& situation) {
  const uint64_t signed_bytes = given.posts[0]->signature.bytes;
  situation.hardware = Roster::across_nodes(given.terms.links, given.transport());
  situation.largest_block_bytes =
      !is_exchange(given.pattern) ? std::max(largest(given.own.input), largest(given.own.output))
      : signed_bytes != 0         ? signed_bytes
                                  : Situation::kUnknownBytes;
  situation.degree = given.terms.degree;
}

Situation situation_of(const Given& given) {
  const Signature& signature = given.posts[0]->signature;
  Situation situation{signature.collective, given.pattern, &given.team.cluster(), {}, 0};
  situation.blocking = given.form == GPUCOLL_BLOCKING;
  given.team.spans_nodes() ? read_terms(given, situation) : read_offers(given, situation);
  situation.obey(given.edition.settings, signature.reducer, signature.scaling);
  return situation;
}

/// Where a set-up has failed, the rank that knows why has spoken.
void explain_refusal(const Given& given, const Situation& situation) {
  if (given.team.index() > 0 || situation.ranks() == 1 || !admits(Algorithm::nvls, given.pattern))
    return;
  const char* reason = given.roster.multicast_obstacle();
  if (reason == nullptr && given.terms.links.multicast && given.team.rank() == 0)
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
      given.terms.links.multicast = situation.hardware.links.multicast = false;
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
