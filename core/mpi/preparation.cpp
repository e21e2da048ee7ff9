#include "core/mpi/preparation.hpp"

namespace gpucoll {

// NOLINTNEXTLINE(*-member-init): only the team's ranks are filled in
Preparation::Preparation(const Given& given, Executable& executable)
    : Linker(given.team, executable.route, executable.flows),
      given_(given),
      executable_(executable),
      team_(given.team),
      rank_(team_.rank()),
      task_{.pattern = given.pattern,
            .root = given.descriptors[0]->signature.root,
            .size = team_.size(),
            .rank = rank_,
            .own = given.own,
            .ring = given.node_map.ring(),
            .cluster = &team_.cluster(),
            .averages = given.reduction.takes_means()} {
  for (size_t index = 0; index < given.descriptors.size(); ++index) {
    if (!team_.spans_nodes()) buffers_[index] = given.descriptors[index]->buffers();
    bases_[index] = {};
  }
  if (!team_.spans_nodes()) task_.all = std::span(buffers_).first(team_.size());
  bases_[team_.index()] = {given.input.base(), given.output.base()};
}

Status Preparation::prepare(std::string& reason) {
  if (!team_.spans_nodes() && !sizes_match()) return Status::stock;
  if (executable_.route.algorithm == Algorithm::one_shot &&
      given_.capabilities.degree > kMaxLinks) {
    return Status::stock;
  }
  task_.ring_count = executable_.route.ring_count;
  executable_.flows.clear();
  executable_.collnet.reset();
  executable_.program.clear();
  executable_.mappings.clear();
  if (executable_.route.zero_copy()) executable_.mappings.reserve(2 * task_.size);
  executable_.visitors.clear();
  executable_.targets.clear();
  executable_.may_stand_by = false;
  if (given_.device_context == nullptr) return Status::ready;
  try {
    build();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::usage) throw;
    reason = error.what();
    const bool may_pass =
        on_failure_ == Status::no_zero_copy && given_.device_context->device().has_unreclaimed();
    return may_pass ? Status::no_mapping_now : on_failure_;
  }
  return linked_ ? Status::ready : Status::again;
}

/// MPI wants both ends of a block to give the same size, but stock components forgive a receive
/// that is too long, and programs have come to rely on that.
bool Preparation::sizes_match() const {
  const Buffers& mine = buffers_[rank_];
  if (has_shares(task_.pattern)) {
    const bool gathers = task_.pattern == Pattern::allgather;
    for (int peer = 0; peer < task_.size; ++peer) {
      const Block& theirs = (gathers ? buffers_[peer].input : buffers_[peer].output)[0];
      if ((gathers ? mine.output : mine.input)[peer].bytes != theirs.bytes) return false;
    }
  }
  const auto all_paired = [&](auto own_side, auto their_side) {
    const std::span<const Block> own = mine.*own_side;
    for (int i = 0; i < std::ssize(own); ++i) {
      const std::span<const Block> theirs = buffers_[own[i].peer].*their_side;
      const int match = find_block(theirs, rank_, occurrence(own, i));
      if (match < 0 || theirs[match].bytes != own[i].bytes) return false;
    }
    return true;
  };
  return !is_exchange(task_.pattern) || (all_paired(&Buffers::input, &Buffers::output) &&
                                         all_paired(&Buffers::output, &Buffers::input));
}

void Preparation::build() {
  const Route& route = executable_.route;
  const NodeMap& node_map = given_.node_map;
  Plan& plan = given_.process.plan;
  plan.clear();
  if (!route.delegated()) {
    build_plan(route.algorithm, task_, plan);
  } else if (std::ranges::count(node_map.leaders(), rank_) > 0) {
    for (int rank = rank_; rank < task_.size; ++rank) {
      if (node_map.share_gpu(rank_, rank)) build_plan(route.algorithm, task_.of(rank), plan);
    }
  }

  const std::span<const int> visitors = route.delegated() ? node_map.leaders() : plan.partners;
  if (route.zero_copy()) executable_.visitors.assign(visitors.begin(), visitors.end());

  if (route.zero_copy() && !route.delegated() && task_.pattern == Pattern::exchange &&
      given_.input.is_copy() && !given_.exposes_input) {
    return find_targets(plan);
  }

  executable_.scratch = plan.scratch_bytes > 0 ? given_.device_context->pool().take(
                                                     Pool::Kind::device, plan.scratch_bytes)
                                               : nullptr;
  Program& program = executable_.program;
  executable_.spilled_body = bind(plan, route, task_, *this, given_.reduction, program);
  program.nvls = route.multicasts()
                     ? given_.device_context->link_cache().multicast(node_map).nvls_buffer()
                     : NvlsHandle{};
  program.flush_system =
      given_.output.off_device() || leaves_gpu(route, node_map, given_.transport());

  on_failure_ = Status::stock;
  const uint64_t spill_bytes = executable_.spilled_body.size() * sizeof(Pack);
  executable_.spill = spill_bytes > 0
                          ? given_.device_context->pool().take(Pool::Kind::device, spill_bytes)
                          : nullptr;
  program.spilled_body = reinterpret_cast<const Pack*>(executable_.spill.get());
  executable_.may_stand_by = suits_standby();
}

/// A kernel that stays must leave room for those of the other ranks on its GPU, and cannot follow
/// a copy on a stream.
bool Preparation::suits_standby() const {
  const Route& route = executable_.route;
  const Program& program = executable_.program;
  const Hardware hardware = given_.node_map.hardware(given_.transport());
  const bool leaves_room = hardware.sharing.allows_persistent_kernel(
      route.delegated(), route.channels, hardware.links.channels);
  const auto direct = [](const Buffer& buffer) {
    return !buffer.is_copy() && !buffer.off_device();
  };
  return leaves_room && direct(given_.input) && direct(given_.output) && program.has_work() &&
         !route.spans_nodes && !route.multicasts() && route.cluster_size <= 1 &&
         !program.wide_accumulate && program.spilled_body == nullptr;
}

/// Each step of the plan would copy one block of the packed input to one place.
void Preparation::find_targets(const Plan& plan) {
  const std::span<const Block> blocks = buffers_[rank_].input;
  executable_.targets.resize(blocks.size());
  for (const Step& step : plan.steps) {
    const auto block = std::ranges::find(blocks, plan.sources(step)[0].offset, &Block::offset);
    const Operand& destination = plan.destinations(step)[0];
    executable_.targets[block - blocks.begin()] = base(destination) + destination.offset;
  }
}

uintptr_t Preparation::base(const Operand& operand) {
  if (operand.kind == Operand::Kind::scratch)
    return reinterpret_cast<uintptr_t>(executable_.scratch.get());
  const bool is_input = operand.kind == Operand::Kind::input;
  uintptr_t& base = bases_[task_.cluster->index_of(operand.rank)][is_input ? 0 : 1];
  if (base == 0) {
    on_failure_ = Status::no_peer_memory;
    given_.device_context->require_access_to(*given_.node_map.peer_info(operand.rank));
    on_failure_ = Status::no_zero_copy;
    const CallDescriptor& descriptor = *given_.descriptors[operand.rank];
    const BufferExport& offer = is_input ? descriptor.input : descriptor.output;
    const Storage& memory = given_.device_context->import(
        team_.shm(operand.rank), offer,
        is_input ? descriptor.buffers().input : descriptor.buffers().output);
    executable_.mappings.push_back(memory);
    base = reinterpret_cast<uintptr_t>(memory.get()) + offer.offset;
  }
  return base;
}

Link Preparation::link(int peer, Protocol protocol) {
  if (peer < task_.size) return Linker::link(peer, protocol);
  on_failure_ = Status::stock;
  const uint64_t bytes =
      executable_.route.algorithm == Algorithm::collnet_chain
          ? task_.bytes()
          : slice(task_.bytes(), task_.cluster->rails(), task_.index(), kRailGranule).bytes;
  return executable_.collnet
      .emplace(given_.process, *given_.device_context, executable_.route, bytes, given_.reduction)
      .link();
}

Link Preparation::local_link(int index, Protocol protocol) {
  // An idle peer has nothing to send or receive, which the votes are about to show.
  const PeerInfo* peer_info = given_.node_map.peer_info(index);
  if (peer_info == nullptr) {
    linked_ = false;
    return {};
  }
  const TransportKind kind =
      given_.node_map.near(team_.index(), index) ? given_.transport() : TransportKind::shm;
  on_failure_ = kind == TransportKind::p2p ? Status::no_peer_memory : Status::no_kernels;
  const std::optional link = given_.device_context->link_cache().link(kind, *peer_info, protocol);
  linked_ = linked_ && link.has_value();
  return link.value_or(Link{});
}

Proxy& Preparation::proxy_to(uint64_t peer) {
  on_failure_ = Status::no_kernels;
  Process& process = given_.process;
  Proxy& proxy = given_.team.proxy(given_.device_context, given_.config);
  if (process.settings.verbose > 0) {
    const std::string line = fmt::format("rank {} to {}: {}", process.job.rank,
                                         process.network->name_of(peer), proxy.describe());
    process.say_once(line, line);
  }
  return proxy;
}

}  // namespace gpucoll
