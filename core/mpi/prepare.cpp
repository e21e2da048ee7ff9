#include "core/mpi/prepare.hpp"

#include "core/mpi/output_backup.hpp"

namespace gpucoll {
namespace {

/// MPI requires both ends of a block to give the same size. Stock components accept a receive that
/// is too long, and programs rely on that, so such a call is staged and does not fail.
bool sizes_match(const Task& task) {
  if (has_shares(task.pattern)) {
    const bool gathers = task.pattern == Pattern::allgather;
    for (int peer = 0; peer < task.size; ++peer) {
      const Block& theirs = (gathers ? task.all[peer].input : task.all[peer].output)[0];
      if ((gathers ? task.own.output : task.own.input)[peer].bytes != theirs.bytes) return false;
    }
  }
  const auto all_paired = [&](auto own_side, auto their_side) {
    const std::span<const Block> own = task.own.*own_side;
    for (int i = 0; i < std::ssize(own); ++i) {
      const std::span<const Block> theirs = task.all[own[i].peer].*their_side;
      const int match = find_block(theirs, task.rank, occurrence(own, i));
      if (match < 0 || theirs[match].bytes != own[i].bytes) return false;
    }
    return true;
  };
  return !is_exchange(task.pattern) || (all_paired(&Buffers::input, &Buffers::output) &&
                                        all_paired(&Buffers::output, &Buffers::input));
}

/// If this holds on all ranks of a node, and their signatures match, then so do their sizes.
bool has_equal_blocks(const Buffers& own) {
  if (own.input.empty() && own.output.empty()) return true;
  const uint64_t bytes = (own.input.empty() ? own.output : own.input)[0].bytes;
  const auto is_equal = [&](const Block& block) { return block.bytes == bytes; };
  return std::ranges::all_of(own.input, is_equal) && std::ranges::all_of(own.output, is_equal);
}

bool can_speculate(const Route& route, const Task& task) {
  return route.speculative && has_equal_blocks(task.own);
}

/// Returns whether a plan's chunks for other nodes, or those from them, could overfill one FIFO.
bool needs_credits(const Plan& plan, const Route& route, const Task& task) {
  const auto is_remote = [&](const Operand& operand) {
    return operand.is_fifo() && task.cluster->node_of(operand.rank) != task.node();
  };
  uint64_t sent = 0;
  uint64_t received = 0;
  for (const Step& step : plan.steps) {
    const uint64_t chunks = ceil_div(step.bytes, route.chunk_bytes);
    sent += chunks * std::ranges::count_if(plan.destinations(step), is_remote);
    received += chunks * std::ranges::count_if(plan.sources(step), is_remote);
  }
  return std::max(sent, received) > kFifoSlots;
}

class CallResources final : public Resources {
 public:
  // NOLINTNEXTLINE(*-member-init): only the entries of this node's ranks are filled in
  CallResources(const PrepareArgs& args, const Task& task, PreparedCall& prepared)
      : args_(args), task_(task), prepared_(prepared), context_(args.device_context.get()) {
    std::fill_n(bases_.begin(), args.team.locals().size(), std::array<uintptr_t, 2>{});
    bases_[args.team.index()] = {args.buffers.input().base(), args.buffers.output().base()};
  }

  std::optional<NvlsHandle> nvls_buffer(const Route& /*route*/) override {
    MulticastGroup& group = context_->link_cache().multicast(args_.node_map);
    switch (args_.team.process().set_up(group)) {
      case MulticastGroup::State::pending: return std::nullopt;
      case MulticastGroup::State::ready: return group.nvls_buffer();
      default: args_.agreement.capabilities().links.multicast = false; return NvlsHandle{};
    }
  }

  uintptr_t scratch(uint64_t bytes) override {
    prepared_.scratch = context_->pool().take(Pool::Kind::device, bytes);
    return reinterpret_cast<uintptr_t>(prepared_.scratch.get());
  }

  uintptr_t base(const Operand& operand) override {
    const bool is_input = operand.kind == Operand::Kind::input;
    const int index = task_.cluster->index_of(operand.rank);
    uintptr_t& base = bases_[index][is_input ? 0 : 1];
    return base != 0 ? base : base = map_buffer_of(index, is_input);
  }

  std::optional<Link> local_link(int index, TransportKind kind, Protocol protocol) override {
    return context_->link_cache().link(kind, *args_.node_map.peer_info(index), protocol);
  }

  Link remote_link(const LinkPlace& place, const Route& route) override {
    if (route.speculative) return context_->message_links().link(place.index, needs_credits_);
    return proxy().link(place, route.protocol, route.channels, route.slot_bytes());
  }

  uint64_t network_id(int rank) override {
    Process& process = args_.team.process();
    const uint64_t peer = args_.team.network_id(rank);
    if (process.settings.verbose > 0) {
      const std::string line = fmt::format("rank {} to {}: {}", process.job.rank,
                                           process.network()->name_of(peer), proxy().describe());
      if (process.log.is_new(line)) process.log.print("{}", line);
    }
    return peer;
  }

  Link collnet_link(const Route& route, const Task& task) override {
    const uint64_t bytes =
        route.algorithm == Algorithm::collnet_chain
            ? task.bytes()
            : slice(task.bytes(), task.cluster->rails(), task.index(), kRailGranule).bytes;
    return prepared_.collnet.emplace(args_.team.process(), *context_, route, bytes, args_.reduction)
        .link();
  }

  /// A packed copy of the output needs no backup, since it is unpacked only after the vote.
  void amend(const Route& route, Plan& plan) override {
    if (route.speculative) needs_credits_ = needs_credits(plan, route, task_);
    const Buffer& output = args_.buffers.output();
    if (!can_speculate(route, task_) || output.is_copy()) return;
    prepared_.restores = back_up_output(plan, task_, route.chunk_bytes, output.base(),
                                        context_->message_links().backup());
  }

  /// If each step would only copy one block of a packed input to a peer, the packing kernel can
  /// write there itself, and no other kernel is needed.
  bool takes_over(const Route& route, const Plan& plan) override {
    if (!route.zero_copy() || route.delegated() || task_.pattern != Pattern::exchange ||
        !args_.buffers.input().is_copy() || args_.buffers.expose_input())
      return false;
    const std::span<const Block> blocks = task_.own.input;
    prepared_.targets.resize(blocks.size());
    for (const Step& step : plan.steps) {
      const auto block = std::ranges::find(blocks, plan.sources(step)[0].offset, &Block::offset);
      const Operand& destination = plan.destinations(step)[0];
      prepared_.targets[block - blocks.begin()] = base(destination) + destination.offset;
    }
    return true;
  }

 private:
  const CallProxy& proxy() {
    return args_.team.proxy(args_.device_context, args_.config, prepared_.through_pml);
  }

  uintptr_t map_buffer_of(int index, bool is_input) {
    or_fall_back(Status::no_peer_memory,
                 [&] { context_->require_access_to(*args_.node_map.peer_info(index)); });
    const CallDescriptor& peer = *args_.agreement.descriptors()[index];
    const BufferExport& exported = is_input ? peer.input : peer.output;
    prepared_.mappings.reserve(2 * task_.locals().size());
    prepared_.mappings.push_back(
        or_fall_back(Imports::fallback_for(args_.team.shm(index), exported), [&] {
          return context_->imports().open(args_.team.shm(index), exported,
                                          is_input ? peer.buffers().input : peer.buffers().output);
        }));
    return reinterpret_cast<uintptr_t>(prepared_.mappings.back().get()) + exported.offset;
  }

  const PrepareArgs& args_;
  const Task& task_;
  PreparedCall& prepared_;
  DeviceContext* context_;
  bool needs_credits_ = true;
  std::array<std::array<uintptr_t, 2>, kMaxRanks> bases_;  ///< Input and output, once mapped.
};

/// A persistent kernel is on no stream, so it cannot follow a kernel that packs. It takes no gated
/// program either.
bool suits_persistent_kernel(const PrepareArgs& args, const Executable& executable) {
  const Route& route = executable.route;
  const auto is_plain = [](const Buffer& buffer) {
    return !buffer.is_copy() && !buffer.off_device();
  };
  const Hardware hardware = args.node_map.hardware(TransportKind::p2p);
  return hardware.sharing.allows_persistent_kernel(route.delegated(), route.channels,
                                                   hardware.resident_channels) &&
         is_plain(args.buffers.input()) && is_plain(args.buffers.output()) &&
         executable.program.has_work() && (!route.spans_nodes || route.speculative) &&
         !route.multicasts() && route.cluster_size <= 1 && !executable.program.wide_accumulate &&
         executable.spilled_body.empty();
}

/// Adds what depends on where the user's buffers lie, and on the way that MPI calls are launched.
Lowered finish_program(const PrepareArgs& args, PreparedCall& prepared) try {
  const uint64_t spill_bytes = prepared.spilled_body.size() * sizeof(Pack);
  if (spill_bytes > 0)
    prepared.spill = args.device_context->pool().take(Pool::Kind::device, spill_bytes);
  prepared.program.spilled_body = reinterpret_cast<const Pack*>(prepared.spill.get());
  prepared.program.flush_system |= args.buffers.output().off_device();
  prepared.suits_persistent_kernel = suits_persistent_kernel(args, prepared);
  return {Status::ready};
} catch (const Error& error) {
  return {Status::stock, error.what()};
}

}  // namespace

std::optional<Lowered> prepare(const PrepareArgs& args, PreparedCall& prepared) {
  Team& team = args.team;
  const TransportKind transport = best_transport(args.agreement.capabilities().fallback);
  const SelectionKey key = selection_key_of(args, transport);
  std::optional<ToolState>& tool = team.process().tool_state();
  const Override forced = tool && tool->forced
                              ? *tool->forced
                              : find_override(args.config.settings, team.process().rules, key);

  const std::span descriptors = args.agreement.descriptors();
  std::array<Buffers, kMaxRanks> all;
  const size_t visible = team.spans_nodes() ? 0 : descriptors.size();
  for (size_t rank = 0; rank < visible; ++rank) all[rank] = descriptors[rank]->buffers();
  const Task task{.pattern = key.pattern,
                  .root = args.agreement.own().signature.root,
                  .size = team.size(),
                  .rank = team.rank(),
                  .own = args.buffers.blocks(args.agreement.own()),
                  .all = std::span(all).first(visible),
                  .cluster = &team.cluster(),
                  .averages = args.reduction.takes_means(),
                  .mapped = at_own_origins(descriptors.size())};
  // A rank that will run nothing still selects a route, because the set-up of NVLS needs all ranks.
  const bool consistent = team.spans_nodes() || sizes_match(task);
  const size_t tasks = consistent && args.device_context ? 1 : 0;

  prepared.release_memory();
  prepared.recording = {};
  prepared.targets.clear();
  prepared.restores.clear();
  prepared.suits_persistent_kernel = false;
  prepared.through_pml = args.agreement.capabilities().links.through_pml;
  CallResources resources(args, task, prepared);
  LowerArgs lowering{key,           forced,         team.route_cache(),
                     std::nullopt,  {&task, tasks}, args.reduction,
                     args.node_map, transport};
  std::optional lowered = lower(lowering, resources, prepared);
  if (!lowered) return std::nullopt;
  prepared.can_speculate = can_speculate(prepared.route, task);

  if (forced.names(Algorithm::nvls) && !prepared.route.multicasts())
    explain_lack_of_nvls(args, lowering.key);
  if (tool)
    *tool = {tool->forced, lowering.key, prepared.route, args.node_map.multicast_obstacle()};
  if (!consistent) return Lowered{Status::stock};
  if (lowered->status == Status::no_mapping_now) {
    team.process().log.warn_once("import",
                                 "rank {} cannot map a peer's VMM or pool memory ({}). Calls on "
                                 "that buffer are not zero-copy.",
                                 team.process().job.rank, lowered->reason);
  }
  // Mapping may work again once the old mappings have been closed, so that fallback does not last.
  if (lowered->status == Status::no_zero_copy && args.device_context->device().has_unreclaimed())
    lowered->status = Status::no_mapping_now;
  return lowered->status == Status::ready ? finish_program(args, prepared) : lowered;
}

}  // namespace gpucoll
