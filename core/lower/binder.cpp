#include "core/lower/binder.hpp"

#include <array>
#include <cstring>
#include <functional>

#include "core/lower/weights.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

/// What the pipeline leaves to the executor goes in longer chunks, since each costs more there.
uint32_t chunk_bytes_of(const Route& route) {
  return route.chunk_bytes * (route.pipelined() ? 8 : 1);
}

/// The value of `Program::scaled`. An average of integers is reduced in rank order, so one step has
/// the whole sum to divide. An average over one rank, as in MPI_Reduce_local, divides nothing.
uint8_t scaled_by(const Reduction& reduction) {
  if (reduction.scaling == Scaling::premultiplied) return 0;
  if (reduction.scaling == Scaling::none || reduction.scale.divisor == 1) return kScalesNothing;
  return reduction.takes_means() ? kAverages : kScalesResult;
}

/// One thread for each pack of a chunk, in whole warps.
uint16_t threads_for(uint64_t chunk_bytes, bool specialized = false) {
  const uint64_t threads = round_up(chunk_bytes / sizeof(Pack), kWarpThreads);
  return std::clamp<uint64_t>(threads + (specialized ? 2 * kWarpThreads : 0), 128, kMaxThreads);
}

/// Turns a program for the executor into one with the static zero-copy schedule, unless a step is
/// unaligned, or the steps are too many or too unequal.
void fit_static_schedule(std::span<const BoundStep> steps, std::span<const BoundOperand> operands,
                         const Route& route, Program& program) {
  constexpr uint64_t kTripBytes = 16 * kKiB;  // what a block moves in one trip to memory
  uint64_t bits = 0;
  uint64_t longest = 0;
  uint64_t total = 0;
  for (const BoundOperand address : operands) bits |= address;
  for (const BoundStep& step : steps) {
    bits |= step.bytes;
    longest = std::max(longest, step.bytes);
    total += step.bytes;
  }
  if (steps.empty() || bits % sizeof(Pack) != 0 || program.body_packs > Program::kInlinePacks)
    return;

  const uint32_t width = std::max<uint32_t>(1, route.channels / steps.size());
  const uint64_t chunk_bytes = round_up(ceil_div(longest, width), kChunkGranule);
  const uint64_t even_share =
      std::max({kTripBytes, uint64_t{route.chunk_bytes}, total / route.channels});
  if (chunk_bytes * ceil_div(steps.size(), route.channels) > even_share + even_share / 8) return;

  program.kernel = KernelKind::zero_copy_static;
  program.width = width;
  program.chunk_bytes = chunk_bytes;
  program.threads = threads_for(chunk_bytes);
}

/// Binds a plan step by step, for the executor and both zero-copy schedules.
class StepBinder {
 public:
  StepBinder(const Plan& plan, const Route& route, Addresses& addresses, const Program& program)
      : plan_(plan),
        route_(route),
        addresses_(addresses),
        scaled_(program.scaled),
        ranks_(program.scale.divisor),
        element_bytes_(program.reducer.element_bytes()) {
    steps_.reserve(plan.steps.size());
    operands_.reserve(plan.operands.size());
  }

  std::vector<Pack> bind(Program& program) {
    if (route_.entry_barrier) {
      for (const int partner : plan_.partners) link_to(partner);
    }
    for (const Step& step : plan_.steps) add_step(step);

    steps_.insert(steps_.end(), pipelined_.begin(), pipelined_.end());

    program.kernel = pipelined_.empty() ? KernelKind::executor : KernelKind::zero_copy_pipelined;
    program.links = link_count_;
    program.pipelined = pipelined_.size();
    program.steps = steps_.size();
    program.rounds = rounds_;
    program.specializes_warps = has_fifos_ && route_.protocol == Protocol::simple;
    program.threads = threads_for(route_.chunk_bytes, program.specializes_warps);
    std::vector<Pack> spilled = finish(program);
    if (route_.kernel == KernelKind::zero_copy_static)
      fit_static_schedule(steps_, operands_, route_, program);
    return spilled;
  }

 private:
  void add_step(const Step& step) {
    if (step.bytes == 0) return;
    const auto first = static_cast<uint32_t>(operands_.size());
    uint32_t scaled = scaled_ == kScalesResult && step.completes ? kScalesResult : kScalesNothing;
    for (const Operand& source : plan_.sources(step)) {
      if (scaled_ == 0 && source.kind == Operand::Kind::input) scaled = operands_.size() - first;
      operands_.push_back(resolve(source, true));
    }
    uint8_t destinations = 0;
    for (const Operand& destination : plan_.destinations(step)) {
      const BoundOperand operand = resolve(destination, false);
      const bool onto_itself = step.sources == 1 && scaled == kScalesNothing &&
                               operand >= kFirstAddress && operand < kBoundMulticast &&
                               operand == operands_[first];
      if (onto_itself) continue;
      operands_.push_back(operand);
      ++destinations;
    }
    if (destinations == 0) return operands_.resize(first);
    BoundStep bound{step.bytes, first, scaled, step.sources, destinations, step.lag, 0};
    if (route_.multicasts()) move_signals_outward(bound);
    if (scaled_ == kAverages) bound.scaled = add_weights(step);
    route_.pipelined() ? pipeline(step, bound) : schedule(step, bound);
  }

  /// Returns `BoundStep::scaled` for an average of floats, and appends the step's weights if any.
  uint8_t add_weights(const Step& step) {
    const Operand& destination = plan_.destinations(step)[0];
    if (destination.kind == Operand::Kind::nvls_buffer) return kStagesAverage;
    const Weights weights = weigh(plan_.sources(step));
    const bool gathers = std::ranges::any_of(plan_.sources(step), &Operand::is_switched);
    if (weights.sources == 1 && !gathers) return kScalesNothing;
    if (weights.sources == ranks_) return kAverages;
    const size_t bytes = offsetof(Weights, ranks) + weights.sources * sizeof(float);
    const size_t end = operands_.size();
    operands_.resize(end + ceil_div(bytes, sizeof(BoundOperand)));
    std::memcpy(&operands_[end], &weights, bytes);
    return kAveragesByWeight;
  }

  void schedule(const Step& step, BoundStep bound) {
    if (bound.bytes == 0) return;
    const uint64_t chunks = ceil_div(bound.bytes, chunk_bytes_of(route_));
    if (route_.zero_copy()) {
      // No FIFO ties a chunk to a channel, so short steps can run side by side.
      bound.shift = step.chained && !steps_.empty() ? steps_.back().shift : next_shift_;
      next_shift_ = (bound.shift + chunks) % route_.channels;
    } else {
      bound.shift =
          step.channel_group % route_.channel_groups * route_.channels / route_.channel_groups;
    }
    rounds_ = std::max<uint32_t>(rounds_,
                                 ceil_div(chunks, route_.channels / route_.ring_count) + step.lag);
    steps_.push_back(bound);
    for (int i = 0; route_.spans_nodes && i < step.sources + step.destinations; ++i) {
      const Operand& operand = plan_.operands[step.first_operand + i];
      if (operand.is_fifo()) addresses_.note(operand.rank, i < step.sources, bound);
    }
  }

  /// Gives the pipeline the whole packs of a step, if all of the step's buffers have the same
  /// alignment. The executor gets the bytes before and after those packs.
  void pipeline(const Step& step, const BoundStep& bound) {
    const BoundOperand last = operands_.back();
    const auto alike = [=](BoundOperand address) { return (address - last) % sizeof(Pack) == 0; };
    const uint64_t begin = last % sizeof(Pack) == 0 ? 0 : round_up(last, kCacheLineBytes) - last;
    if (begin % element_bytes_ != 0 || begin + sizeof(Pack) > bound.bytes ||
        !std::all_of(operands_.begin() + bound.first_operand, operands_.end(), alike))
      return schedule(step, bound);
    const uint64_t end = begin + round_down(bound.bytes - begin, sizeof(Pack));
    schedule(step, part_of(bound, 0, begin));
    pipelined_.push_back(part_of(bound, begin, end));
    schedule(step, part_of(bound, end, bound.bytes));
  }

  BoundStep part_of(BoundStep step, uint64_t begin, uint64_t end) {
    step.bytes = end - begin;
    if (begin == 0 || begin == end) return step;
    const uint32_t first = step.first_operand;
    step.first_operand = operands_.size();
    for (int i = 0; i < step.sources + step.destinations; ++i)
      operands_.push_back(operands_[first + i] + begin);
    return step;
  }

  /// `scaled` then counts only the sources with data.
  void move_signals_outward(BoundStep& step) {
    const auto first = operands_.begin() + step.first_operand;
    if (scales_a_source(step.scaled))
      step.scaled -= std::count_if(first, first + step.scaled, is_signal);
    std::stable_partition(first, first + step.sources, is_signal);
    std::stable_partition(first + step.sources, operands_.end(), std::not_fn(is_signal));
  }

  BoundOperand resolve(const Operand& operand, bool is_source) {
    if (operand.is_buffer()) return addresses_.base(operand) + operand.offset;
    if (operand.kind == Operand::Kind::bound_multicast) return kBoundMulticast + operand.offset;
    if (operand.kind == Operand::Kind::nvls_buffer) return kFirstOwnArea + operand.port;
    if (operand.kind == Operand::Kind::multicast) return kFirstMulticastArea + operand.port;
    const int index = link_to(addresses_.link_owner(operand.rank));
    has_fifos_ = true;
    if (operand.is_signal()) return kFirstSignal + index;
    if (route_.protocol == Protocol::simple && !route_.spans_nodes) {
      const uint64_t port_bytes = fifo_bytes(route_.channels, route_.slot_bytes());
      (is_source ? ports_[index].inbound : ports_[index].outbound) = operand.port * port_bytes;
    }
    return index;
  }

  int link_to(int peer) {
    const auto index = static_cast<int>(
        std::find(peers_.begin(), peers_.begin() + link_count_, peer) - peers_.begin());
    if (index < link_count_) return index;
    if (index == kMaxLinks)
      throw Error(Error::Kind::system, "a rank has more than {} peers", kMaxLinks);
    // Barriers and signals need only a link's counters, which come with LL's slots.
    const bool without_slots = route_.maps_peers() || route_.algorithm == Algorithm::nvls;
    links_[index] = addresses_.link(peer, without_slots ? Protocol::ll : route_.protocol);
    peers_[index] = peer;
    ports_[index] = {};
    return link_count_++;
  }

  std::vector<Pack> finish(Program& program) {
    for (int i = 0; i < link_count_; ++i) {
      links_[i].inbound += ports_[i].inbound;
      links_[i].outbound += ports_[i].outbound;
    }
    return write_body({std::as_bytes(std::span(links_).first(link_count_)),
                       std::as_bytes(std::span(steps_)), std::as_bytes(std::span(operands_))},
                      program);
  }

  /// The offsets of a link's Simple slots in this rank's link memory and in the peer's.
  struct Ports {
    uint64_t inbound;
    uint64_t outbound;
  };

  const Plan& plan_;
  const Route& route_;
  Addresses& addresses_;
  uint8_t scaled_;  ///< `Program::scaled`
  uint32_t ranks_;  ///< the divisor of an average
  uint32_t element_bytes_;
  std::array<int, kMaxLinks> peers_;
  std::array<Link, kMaxLinks> links_;
  std::array<Ports, kMaxLinks> ports_;
  int link_count_ = 0;
  std::vector<BoundStep> steps_;
  std::vector<BoundStep> pipelined_;
  std::vector<BoundOperand> operands_;
  uint32_t rounds_ = 0;
  uint8_t next_shift_ = 0;
  bool has_fifos_ = false;
};

}  // namespace

std::vector<Pack> write_body(std::initializer_list<std::span<const std::byte>> parts,
                             Program& program) {
  uint64_t bytes = 0;
  for (const std::span<const std::byte> part : parts) bytes += part.size();
  program.body_packs = ceil_div(bytes, sizeof(Pack));
  std::vector<Pack> spilled(program.body_packs > Program::kInlinePacks ? program.body_packs : 0);
  auto* next = reinterpret_cast<std::byte*>(spilled.empty() ? program.body : spilled.data());
  for (const std::span<const std::byte> part : parts)
    next = std::copy_n(part.data(), part.size(), next);
  return spilled;
}

std::vector<Pack> bind(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                       const Reduction& reduction, Program& program) {
  program.clear();
  program.chunk_bytes = chunk_bytes_of(route);
  program.slot_bytes = route.slot_bytes();
  program.channels = route.channels;
  program.width = route.channels / route.ring_count;
  program.protocol = route.protocol;
  program.entry_barrier = route.entry_barrier;
  program.exit_barrier = route.exit_barrier;
  program.prefetches = route.prefetches;
  program.paired = route.paired;
  program.nvls_areas =
      route.multicasts() && !route.zero_copy() ? count_nvls_areas(task.pattern, *task.cluster) : 0;
  program.cluster_size = route.cluster_size;
  program.reducer = reduction.reducer;
  program.scale = reduction.scale;
  program.scaled = scaled_by(reduction);
  program.wide_accumulate = reduction.needs_wide_accumulate();
  if (route.kernel == KernelKind::ll_direct &&
      bind_ll_direct(plan, route, task, addresses, program))
    return {};
  if (route.kernel == KernelKind::ll_ring && bind_ll_ring(plan, route, addresses, program))
    return {};
  return StepBinder(plan, route, addresses, program).bind(program);
}

}  // namespace gpucoll
