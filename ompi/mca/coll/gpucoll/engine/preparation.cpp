#include "engine/preparation.hpp"

#include "kernels/error.hpp"

namespace gpucoll {
namespace {

uint64_t largest(std::span<const Block> blocks) {
  uint64_t bytes = 0;
  for (const Block& block : blocks) bytes = std::max(bytes, block.bytes);
  return bytes;
}

}  // namespace

// NOLINTNEXTLINE(*-member-init): only the team's ranks are filled in
Preparation::Preparation(const Given& given, Executable& executable)
    : given_(given),
      executable_(executable),
      rank_(given.team.rank()),
      task_{given.pattern, given.posts[rank_]->signature.root,
            std::span(buffers_).first(given.posts.size())} {
  for (int rank = 0; rank < task_.size(); ++rank) {
    buffers_[rank] = given.posts[rank]->buffers();
    bases_[rank] = {};
  }
  bases_[rank_] = {given.input.base(), given.output.base()};
}

Verdict Preparation::prepare(std::string& reason) {
  if (!sizes_match()) return Verdict::stock;
  executable_.route = choose_route(situation(), given_.process.settings);
  executable_.program.steps = executable_.program.links = executable_.program.legs = 0;
  executable_.mappings.clear();
  executable_.visitors.clear();
  executable_.targets.clear();
  if (given_.endpoint == nullptr) return Verdict::ready;
  try {
    build();
  } catch (const Error& error) {
    reason = error.what();
    return on_failure_;
  }
  return linked_ ? Verdict::ready : Verdict::again;
}

/// MPI wants both ends of a block to give the same size, but stock components forgive a receive
/// that is too long, and programs have come to rely on that.
bool Preparation::sizes_match() const {
  const Buffers& mine = buffers_[rank_];
  if (task_.pattern == Pattern::allgather || task_.pattern == Pattern::reduce_scatter) {
    const bool gathers = task_.pattern == Pattern::allgather;
    for (int peer = 0; peer < task_.size(); ++peer) {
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

TransportKind Preparation::transport() const {
  return given_.fallback < Verdict::no_peer_memory ? TransportKind::p2p : TransportKind::shm;
}

Situation Preparation::situation() const {
  Situation result{task_.pattern,
                   task_.size(),
                   0,
                   given_.fallback < Verdict::no_zero_copy,
                   std::ranges::any_of(given_.posts, &Post::ordered) &&
                       std::ranges::none_of(given_.posts, &Post::packed),
                   given_.roster.hardware(transport())};
  for (int rank = 0; rank < task_.size(); ++rank) {
    const Post& post = *given_.posts[rank];
    const uint64_t sent = largest(buffers_[rank].input);
    const uint64_t received = largest(buffers_[rank].output);
    result.largest_block_bytes = std::max({result.largest_block_bytes, sent, received});
    result.mappable = result.mappable && (sent == 0 || post.input.allocation != 0) &&
                      (received == 0 || post.output.allocation != 0);
  }
  return result;
}

void Preparation::build() {
  const Route& route = executable_.route;
  const Roster& roster = given_.roster;
  Plan& plan = given_.process.plan;
  plan.clear();
  if (!route.delegated) {
    build_plan(route.algorithm, task_, rank_, plan);
  } else if (std::ranges::count(roster.leaders(), rank_) > 0) {
    for (int rank = rank_; rank < task_.size(); ++rank) {
      if (roster.share_gpu(rank_, rank)) build_plan(route.algorithm, task_, rank, plan);
    }
  }

  const std::span<const int> visitors = route.delegated ? roster.leaders() : plan.partners;
  executable_.visitors.assign(visitors.begin(), visitors.end());

  if (route.zero_copy() && !route.delegated && task_.pattern == Pattern::exchange &&
      given_.input.is_copy() && !given_.exposes_input) {
    return find_targets(plan);
  }

  Program& program = executable_.program;
  executable_.spilled_body = bind(plan, route, rank_, *this, program);
  program.reducer = given_.posts[rank_]->signature.reducer;
  program.flush_system = given_.output.off_device() || transport() == TransportKind::shm ||
                         (route.zero_copy() && !roster.on_one_gpu());

  on_failure_ = Verdict::stock;
  const uint64_t spill_bytes = executable_.spilled_body.size() * sizeof(Pack);
  executable_.spill =
      spill_bytes > 0 ? given_.endpoint->pool().take(Pool::Kind::device, spill_bytes) : nullptr;
  program.spilled_body = reinterpret_cast<const Pack*>(executable_.spill.get());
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
  const bool is_input = operand.kind == Operand::Kind::input;
  uintptr_t& base = bases_[operand.rank][is_input ? 0 : 1];
  if (base == 0) {
    on_failure_ = Verdict::no_zero_copy;
    const Post& post = *given_.posts[operand.rank];
    const Offer& offer = is_input ? post.input : post.output;
    const Storage& memory = given_.endpoint->import(given_.team.page(operand.rank), offer);
    executable_.mappings.push_back(memory);
    base = reinterpret_cast<uintptr_t>(memory.get()) + offer.offset;
  }
  return base;
}

Link Preparation::link(int peer, Protocol protocol) {
  on_failure_ = transport() == TransportKind::p2p ? Verdict::no_peer_memory : Verdict::no_kernels;
  const std::optional link =
      given_.endpoint->link(transport(), *given_.roster.card(peer), protocol);
  linked_ = linked_ && link.has_value();
  return link.value_or(Link{});
}

}  // namespace gpucoll
