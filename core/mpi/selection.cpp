// Derives an MPI call's selection key from what all of its ranks have published.

#include "core/mpi/prepare.hpp"

namespace gpucoll {
namespace {

uint64_t largest(std::span<const Block> blocks) {
  uint64_t bytes = 0;
  for (const Block& block : blocks) bytes = std::max(bytes, block.bytes);
  return bytes;
}

/// A neighbourhood Allgather lists one block several times, and this counts it once.
uint64_t distinct_bytes(std::span<const Block> blocks) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i == 0 || blocks[i].offset != blocks[i - 1].offset) bytes += blocks[i].bytes;
  }
  return bytes;
}

/// Returns whether the ranks of this node can map each other's buffers.
bool is_mappable(const PrepareArgs& args) {
  const auto has_exported = [&](const CallDescriptor* descriptor) {
    const Buffers buffers = descriptor->buffers();
    return (largest(buffers.input) == 0 || descriptor->input.allocation != 0) &&
           (largest(buffers.output) == 0 || descriptor->output.allocation != 0);
  };
  for (const CallDescriptor* descriptor : args.agreement.descriptors()) {
    if (!descriptor->is_sound(args.team.size()))
      throw Error(Error::Kind::system, "a rank's shared memory is corrupt");
  }
  return args.agreement.capabilities().fallback < Status::no_mapping_now &&
         args.node_map.all_near() &&
         std::ranges::all_of(args.agreement.descriptors(), has_exported);
}

void read_on_node(const PrepareArgs& args, TransportKind transport, SelectionKey& key) {
  const Capabilities& capabilities = args.agreement.capabilities();
  key.hardware = args.node_map.hardware(transport);
  key.hardware.links.multicast &= capabilities.links.multicast;
  key.mappable = is_mappable(args);
  key.ordered = false;
  uint64_t max_sent = 0;
  for (const CallDescriptor* descriptor : args.agreement.descriptors()) {
    const Buffers buffers = descriptor->buffers();
    key.largest_block_bytes =
        std::max({key.largest_block_bytes, largest(buffers.input), largest(buffers.output)});
    key.ordered = key.ordered || descriptor->ordered;
    key.packed = key.packed || descriptor->packed;
    if (key.pattern != Pattern::exchange) continue;
    max_sent = std::max(max_sent, distinct_bytes(buffers.input));
    key.degree = std::max<int>(key.degree, buffers.input.size());
  }
  if (max_sent > 0) key.like_blocks = std::max<int>(1, max_sent / key.largest_block_bytes);
}

void read_across_nodes(const PrepareArgs& args, TransportKind transport, SelectionKey& key) {
  Capabilities& capabilities = args.agreement.capabilities();
  const CallDescriptor& own = args.agreement.own();
  const Buffers blocks = args.buffers.blocks(own);
  key.hardware = NodeMap::across_nodes(capabilities.links, transport);
  key.largest_block_bytes = !is_exchange(key.pattern)
                                ? std::max(largest(blocks.input), largest(blocks.output))
                            : own.signature.bytes != 0 ? own.signature.bytes
                                                       : SelectionKey::kUnknownBytes;
  key.degree = capabilities.degree;
  key.mappable = capabilities.mappable =
      capabilities.mappable &&
      wants_mapping(args.config.settings, key.collective, *key.cluster, key.largest_block_bytes) &&
      is_mappable(args);
}

}  // namespace

SelectionKey selection_key_of(const PrepareArgs& args, TransportKind transport) {
  const Signature& signature = args.agreement.own().signature;
  SelectionKey key{
      signature.collective, pattern_of(signature.collective), &args.team.cluster(), {}, 0};
  key.blocking = args.blocking;
  (args.team.spans_nodes() ? read_across_nodes : read_on_node)(args, transport, key);
  key.apply_settings(args.config.settings, signature.reducer, signature.scaling);
  return key;
}

/// Warns that NVLS cannot serve a call for which the user has asked for it. If its set-up has
/// failed, the rank that knows the cause has warned already.
void explain_lack_of_nvls(const PrepareArgs& args, const SelectionKey& key) {
  if (args.team.index() > 0 || key.ranks() == 1 || !admits(Algorithm::nvls, key.pattern)) return;
  const char* reason = args.node_map.multicast_obstacle();
  if (reason == nullptr && args.agreement.capabilities().links.multicast && args.team.rank() == 0)
    reason = nvls_obstacle(key);
  Process& process = args.team.process();
  if (reason == nullptr || !process.log.is_new(reason)) return;
  process.log.warn(
      "nvls", "nvls cannot serve {} on {}, since {}. The cost model chooses another algorithm.",
      kCollectiveNames[key.collective], process.job.host, reason);
}

}  // namespace gpucoll
