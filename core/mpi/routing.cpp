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

void read_offers(const Given& given, SelectionKey& selection) {
  selection.hardware = given.node_map.hardware(given.transport());
  selection.hardware.links.multicast &= given.capabilities.links.multicast;
  selection.mappable =
      given.capabilities.fallback < Status::no_mapping_now && given.node_map.all_near();
  selection.ordered = std::ranges::any_of(given.descriptors, &CallDescriptor::ordered);
  selection.packed = std::ranges::any_of(given.descriptors, &CallDescriptor::packed);
  uint64_t max_sent = 0;
  for (const CallDescriptor* descriptor : given.descriptors) {
    const Buffers buffers = descriptor->buffers();
    const uint64_t sent = largest(buffers.input);
    const uint64_t received = largest(buffers.output);
    selection.largest_block_bytes = std::max({selection.largest_block_bytes, sent, received});
    selection.mappable = selection.mappable && (sent == 0 || descriptor->input.allocation != 0) &&
                         (received == 0 || descriptor->output.allocation != 0);
    if (given.pattern != Pattern::exchange) continue;
    max_sent = std::max(max_sent, distinct_bytes(buffers.input));
    selection.degree = std::max<int>(selection.degree, buffers.input.size());
  }
  if (max_sent > 0)
    selection.like_blocks = std::max<int>(1, max_sent / selection.largest_block_bytes);
}

void read_capabilities(const Given& given, SelectionKey& selection) {
  const uint64_t signed_bytes = given.descriptors[0]->signature.bytes;
  selection.hardware = NodeMap::across_nodes(given.capabilities.links, given.transport());
  selection.largest_block_bytes =
      !is_exchange(given.pattern) ? std::max(largest(given.own.input), largest(given.own.output))
      : signed_bytes != 0         ? signed_bytes
                                  : SelectionKey::kUnknownBytes;
  selection.degree = given.capabilities.degree;
}

SelectionKey key_of(const Given& given) {
  const Signature& signature = given.descriptors[0]->signature;
  SelectionKey selection{signature.collective, given.pattern, &given.team.cluster(), {}, 0};
  selection.blocking = given.form == GPUCOLL_BLOCKING;
  given.team.spans_nodes() ? read_capabilities(given, selection) : read_offers(given, selection);
  selection.obey(given.config.settings, signature.reducer, signature.scaling);
  return selection;
}

/// Where a set-up has failed, the rank that knows why has spoken.
void explain_refusal(const Given& given, const SelectionKey& selection) {
  if (given.team.index() > 0 || selection.ranks() == 1 || !admits(Algorithm::nvls, given.pattern))
    return;
  const char* reason = given.node_map.multicast_obstacle();
  if (reason == nullptr && given.capabilities.links.multicast && given.team.rank() == 0)
    reason = nvls_obstacle(selection);
  if (reason == nullptr) return;
  given.process.say_once(
      reason,
      fmt::format("nvls cannot serve {} on {}, since {}. The cost model chooses another algorithm.",
                  kCollectiveNames[selection.collective], given.process.job.host, reason));
}

}  // namespace

std::optional<Route> find_route(const Given& given) {
  std::optional<ToolState>& tool_state = given.process.tool_state;
  SelectionKey selection = key_of(given);
  const Override forced =
      tool_state && tool_state->forced
          ? *tool_state->forced
          : find_override(given.config.settings, given.process.rules, selection);
  Route route = given.team.choices.route(selection, forced);
  if (route.multicasts()) {
    const MulticastGroup::State state =
        given.process.set_up(given.device_context->link_cache().multicast(given.node_map));
    if (state == MulticastGroup::State::pending) return std::nullopt;
    if (state == MulticastGroup::State::failed) {
      given.capabilities.links.multicast = selection.hardware.links.multicast = false;
      route = given.team.choices.route(selection, forced);
    }
  } else if (forced.names(Algorithm::nvls)) {
    explain_refusal(given, selection);
  }
  if (tool_state) {
    tool_state->last_key = selection;
    tool_state->last_route = route;
    tool_state->multicast_obstacle = given.node_map.multicast_obstacle();
  }
  return route;
}

}  // namespace gpucoll
