#include "core/lower/lower.hpp"

namespace gpucoll {
namespace {

/// Step 3: gets each link and address from the caller's resources, as the binder asks for it.
class Connector final : public Addresses {
 public:
  Connector(const LowerArgs& args, const Plan& plan, Resources& resources, Executable& executable,
            const NvlsHandle& nvls, uintptr_t scratch)
      : args_(args),
        task_(args.tasks[0]),
        plan_(plan),
        resources_(resources),
        route_(executable.route),
        flows_(executable.flows),
        own_signals_(nvls.own_signals),
        scratch_(scratch) {}

  /// Returns false if a peer has yet to publish its end of a link.
  [[nodiscard]] bool is_complete() const { return complete_; }

  uintptr_t base(const Operand& operand) override {
    return operand.kind == Operand::Kind::scratch ? scratch_ : resources_.base(operand);
  }

  Link link(int peer, Protocol protocol) override {
    if (peer == task_.rank) return {own_signals_, own_signals_, nullptr, nullptr};
    if (peer >= task_.size) return resources_.collnet_link(route_, task_);
    if (task_.cluster->node_of(peer) != task_.node()) return remote_link(peer);
    const int own = task_.index();
    const int other = task_.cluster->index_of(peer);
    Link link = local_link(other, protocol);
    if (route_.spans_nodes && protocol == Protocol::simple) {
      // Across nodes, every rank has one FIFO in the slots of every other rank of its node.
      const uint64_t bytes = fifo_bytes(route_.channels, route_.slot_bytes());
      link.inbound += bytes * (other - (other > own ? 1 : 0));
      link.outbound += bytes * (own - (own > other ? 1 : 0));
    }
    return link;
  }

  int link_owner(int peer) override {
    const bool shares = !remote_peers_.empty() && info_of(route_.algorithm).one_link &&
                        task_.cluster->node_of(peer) != task_.node();
    return shares ? remote_peers_[0] : peer;
  }

  void note(int peer, bool receives, const BoundStep& step) override {
    const auto found = std::ranges::find(remote_peers_, link_owner(peer));
    if (found == remote_peers_.end()) return;
    Flow& flow = flows_[found - remote_peers_.begin()];
    (receives ? flow.receives : flow.sends).push_back({resources_.network_id(peer), step});
  }

 private:
  Link local_link(int index, Protocol protocol) {
    std::optional<Link> link;
    // A peer without data can be named only if the sizes do not match, which the vote will show.
    if (args_.node_map.peer_info(index) != nullptr) {
      const TransportKind kind = args_.node_map.transport_to(task_.index(), index, args_.transport);
      link = or_fall_back(kind == TransportKind::p2p ? Status::no_peer_memory : Status::no_kernels,
                          [&] { return resources_.local_link(index, kind, protocol); });
    }
    complete_ = complete_ && link.has_value();
    return link.value_or(Link{});
  }

  /// Returns the range of the rings or trees that use a peer's link.
  [[nodiscard]] std::pair<int, int> rings_with(int peer) const {
    if (route_.ring_count == 1 || info_of(route_.algorithm).one_link) return {0, route_.ring_count};
    std::pair range(route_.ring_count, 0);
    for (const Step& step : plan_.steps) {
      const int ring = step.channel_group % route_.ring_count;
      for (const std::span operands : {plan_.sources(step), plan_.destinations(step)}) {
        if (std::ranges::count(operands, peer, &Operand::rank) > 0)
          range = {std::min(range.first, ring), std::max(range.second, ring + 1)};
      }
    }
    return range;
  }

  Link remote_link(int peer) {
    const auto [first, end] = rings_with(peer);
    const int width = route_.channels / route_.ring_count;
    place_ = {static_cast<int>(flows_.size()), place_.slots_before + place_.channels, first * width,
              (end - first) * width};
    flows_.push_back(
        {or_fall_back(Status::no_kernels, [&] { return resources_.remote_link(place_, route_); })});
    remote_peers_.push_back(peer);
    return flows_.back().link;
  }

  const LowerArgs& args_;
  const Task& task_;
  const Plan& plan_;
  Resources& resources_;
  const Route& route_;
  std::vector<Flow>& flows_;
  ChannelEnd* const own_signals_;
  std::vector<int> remote_peers_;  ///< The owner of each flow's link.
  LinkPlace place_;                ///< That of the latest link to another node.
  const uintptr_t scratch_;
  bool complete_ = true;
};

/// Step 1. Returns the route's NVLS buffer, if it has one, or nothing while that is being set up.
std::optional<NvlsHandle> select_route(LowerArgs& args, Resources& resources, Route& route) {
  route = args.route ? *args.route : args.route_cache.route(args.key, args.forced);
  if (!route.multicasts()) return NvlsHandle{};
  const std::optional nvls = resources.nvls_buffer(route);
  if (nvls && nvls->buffer == nullptr) {
    args.key.hardware.links.multicast = false;
    route = args.route_cache.route(args.key, args.forced);
  }
  return nvls;
}

/// Step 2.
void plan_steps(const LowerArgs& args, const Route& route, Plan& plan) {
  plan.clear();
  for (int index = 0; Task task : args.tasks) {
    task.ring = args.node_map.ring();
    task.ring_count = route.ring_count;
    task.piece_bytes = route.piece_bytes;
    if (!route.local_zero_copy) task.mapped = {};
    const size_t first = plan.steps.size();
    if (!route.delegated()) {
      build_plan(route.algorithm, task, plan);
    } else if (std::ranges::count(args.node_map.leaders(), task.rank) > 0) {
      for (int rank = task.rank; rank < task.size; ++rank) {
        if (args.node_map.share_gpu(task.rank, rank))
          build_plan(route.algorithm, task.of(rank), plan);
      }
    }
    if (args.tasks.size() == 1) return;
    // A fused task has one chunk, so its channel can send and then receive without any lag.
    for (Step& step : std::span(plan.steps).subspan(first)) {
      step.lag = 0;
      step.channel_group = index % route.channels;
    }
    ++index;
  }
}

/// Returns whether the kernel may write outside its GPU, and so needs a system-scope fence. That
/// includes the counters of network links, if the proxy resets them for the next call.
bool leaves_gpu(const LowerArgs& args, const Route& route) {
  return (route.spans_nodes && !route.speculative) || route.multicasts() ||
         args.transport == TransportKind::shm || !args.node_map.all_near() ||
         (route.zero_copy() && !args.node_map.on_one_gpu());
}

}  // namespace

std::optional<Lowered> lower(LowerArgs& args, Resources& resources, Executable& executable) {
  const Route& route = executable.route;
  Program& program = executable.program;
  program.clear();
  executable.flows.clear();
  executable.visitors.clear();
  executable.spilled_body.clear();

  const std::optional nvls_buffer = select_route(args, resources, executable.route);
  if (!nvls_buffer) return std::nullopt;
  if (args.tasks.empty()) return Lowered{Status::ready};

  thread_local Plan plan;  // Reusing its memory keeps planning free of allocations.
  plan_steps(args, route, plan);
  if (route.maps_peers()) {
    for (const int rank : route.delegated() ? args.node_map.leaders() : std::span(plan.partners))
      executable.visitors.push_back(args.tasks[0].cluster->index_of(rank));
  }

  try {
    return or_fall_back(Status::stock, [&]() -> Lowered {
      if (resources.takes_over(route, plan)) return {Status::ready};
      resources.amend(route, plan);
      Connector connector(args, plan, resources, executable, *nvls_buffer,
                          plan.scratch_bytes > 0 ? resources.scratch(plan.scratch_bytes) : 0);
      executable.spilled_body =
          bind(plan, route, args.tasks[0], connector, args.reduction, program);
      program.nvls = *nvls_buffer;
      program.flush_system = leaves_gpu(args, route);
      return {connector.is_complete() ? Status::ready : Status::again};
    });
  } catch (const Unavailable& unavailable) {
    return Lowered{unavailable.fallback, unavailable.what()};
  }
}

}  // namespace gpucoll
