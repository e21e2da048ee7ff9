// The launches of stream collectives. Every rank comes to the same routes by itself.

#include "core/lower/linker.hpp"
#include "core/stream/launch.hpp"
#include "core/stream/window.hpp"
#include "core/tuning/cost.hpp"

namespace gpucoll {
namespace {

/// Their steps must fit a body, on the largest node.
constexpr size_t kMostFused = 128;

/// Blocks are at their addresses already, so only scratch has a base.
class TrackLinker final : public Linker {
 public:
  TrackLinker(const Track& track, Launch& launch)
      : Linker(track.team(), launch.route, launch.job.flows), track_(track) {}

 private:
  uintptr_t base(const Operand& operand) override {
    return operand.kind == Operand::Kind::scratch ? track_.rig().scratch() : 0;
  }
  Link local_link(int index, Protocol protocol) override { return track_.link(index, protocol); }
  Proxy& proxy_to(uint64_t /*peer*/) override { return track_.ferry().proxy(); }

  const Track& track_;
};

std::vector<Block> shifted(std::vector<Block> blocks, uintptr_t shift) {
  for (Block& block : blocks) block.offset += shift;
  return blocks;
}

class Planner {
 public:
  Planner(Process& process, Track& track, const Order& order)
      : track_(track),
        team_(track.team()),
        order_(order),
        selection_(plain_key(order.signature.collective, team_.cluster(), track.hardware(),
                             order.block_bytes)) {
    const gpucoll_settings& settings = team_.config.read().settings;
    forced_ = find_override(settings, process.rules, selection_);
    find_regions();
    selection_.blocking = false;
    selection_.on_stream = true;
    selection_.obey(settings, order.signature.reducer, order.signature.scaling);
  }

  /// Whether it fits one chunk of LL, and may take that.
  [[nodiscard]] bool fuses() const {
    const bool allowed =
        (forced_.algorithm == GPUCOLL_ALGORITHM_AUTO || forced_.names(Algorithm::one_shot)) &&
        (forced_.protocol == GPUCOLL_PROTOCOL_AUTO || forced_.protocol == GPUCOLL_PROTOCOL_LL);
    return allowed && order_.block_bytes <= kLlChunkBytes &&
           order_.reduction.scaling != Scaling::premultiplied &&
           lay_out(fused_method(), selection_);
  }

  void plan_alone(Launch& launch) {
    const Method method = track_.choices.method(selection_, forced_);
    launch.route = lay_out(method, selection_).value();
    if (launch.route.algorithm == Algorithm::one_shot && selection_.degree > kMaxLinks) {
      throw Error(Error::Kind::usage, "this stream call takes at most ", kMaxLinks + 1, " ranks");
    }
    launch.estimate = [method, selection = selection_] {
      return price(method, selection).microseconds;
    };

    Task task = own_task();
    task.ring_count = launch.route.ring_count;
    std::vector<std::vector<Block>> views;
    std::vector<Buffers> all;
    const auto view = [&](uintptr_t input_shift, uintptr_t output_shift) {
      // A Bcast has one buffer, which is an input only on the root.
      const std::span<const Block> input = views.emplace_back(
          shifted(order_.input.empty() ? order_.output : order_.input, input_shift));
      return Buffers{
          input, views.emplace_back(
                     shifted(order_.output.empty() ? order_.input : order_.output, output_shift))};
    };
    const NvlsBuffer* nvls_buffer = launch.route.multicasts() ? track_.nvls_buffer() : nullptr;
    if (launch.route.algorithm == Algorithm::nvls_zero_copy) {
      const MulticastGroup& group = *regions_[0]->group();
      const uintptr_t shift = group.views().all - group.views().own;
      task.everywhere = view(shift, shift);
      nvls_buffer = group.nvls_buffer();
    } else if (launch.route.zero_copy()) {
      for (int rank = 0; rank < task.size; ++rank)
        all.push_back(view(regions_[0]->shift_to(rank), regions_[1]->shift_to(rank)));
      task.all = all;
    }
    track_.plan.clear();
    build_plan(launch.route.algorithm, task, track_.plan);
    finish(launch, order_.reduction);
    launch.program.nvls_buffer = nvls_buffer;
  }

  /// Each order keeps to one channel, where it sends and then receives.
  static void plan_fused(std::span<Planner* const> planners, Launch& launch) {
    const Planner& largest = **std::ranges::max_element(
        planners, {}, [](const Planner* planner) { return planner->order_.block_bytes; });
    const Hardware& hardware = largest.selection_.hardware;
    const int channels = std::min(
        {static_cast<int>(planners.size()), hardware.flagged_channels, hardware.links.channels});
    launch.route = {
        .algorithm = Algorithm::one_shot,
        .protocol = Protocol::ll,
        .channels = channels,
        .chunk_bytes = static_cast<uint32_t>(round_up(largest.order_.block_bytes, kChunkGranule)),
        .channel_groups = channels,
        .ring_count = channels,
        .spans_nodes = largest.selection_.spans_nodes()};
    launch.estimate = [selection = largest.selection_,
                       turns = ceil_div(planners.size(), channels)] {
      const double one = price(fused_method(), selection).microseconds;
      return one + static_cast<double>(turns - 1) * (one - kStreamLaunchMicroseconds);
    };

    Plan& plan = largest.track_.plan;
    plan.clear();
    Reduction reduction;
    for (size_t index = 0; index < planners.size(); ++index) {
      const size_t first = plan.steps.size();
      build_one_shot(planners[index]->own_task(), plan);
      for (Step& step : std::span(plan.steps).subspan(first)) {
        step.lag = 0;
        step.channel_group = index % channels;
      }
      if (planners[index]->order_.reduction.reducer != Reducer{})
        reduction = planners[index]->order_.reduction;
    }
    largest.finish(launch, reduction);
  }

  [[nodiscard]] const Order& order() const { return order_; }

 private:
  static Method fused_method() { return {Algorithm::one_shot, Protocol::ll, 1}; }

  [[nodiscard]] Task own_task() const {
    return {.pattern = order_.pattern(),
            .root = order_.signature.root,
            .size = team_.size(),
            .rank = team_.rank(),
            .own = {order_.input, order_.output},
            .ring = track_.node_map().ring(),
            .cluster = &team_.cluster(),
            .averages = order_.reduction.takes_means()};
  }

  [[nodiscard]] const Region* region_of(int side) const {
    if ((side == 0 ? order_.input : order_.output).empty()) side = 1 - side;
    const std::vector<Block>& blocks = side == 0 ? order_.input : order_.output;
    const Allocation& home = order_.homes[side];
    const Range range{blocks.front().offset - home.alias,
                      blocks.back().offset + blocks.back().bytes - home.alias};
    for (const std::shared_ptr<Region>& region : track_.regions) {
      if (!region->holds(range)) continue;
      if (region->lies_in(home)) return region.get();
      throw Error(Error::Kind::usage,
                  "a window's memory has been freed, and the window has not been released");
    }
    return nullptr;
  }

  /// Where only the root has a buffer, the others cannot tell whether it lies in a window.
  void find_regions() {
    const gpucoll_collective collective = order_.signature.collective;
    const bool wanted = selection_.mappable || forced_.needs_exports();
    selection_.mappable = false;
    if (collective == coll_reduce || collective == coll_gather || collective == coll_scatter ||
        order_.overwrites_input)
      return;
    regions_ = {region_of(0), region_of(1)};
    if (regions_[0] == nullptr || regions_[1] == nullptr) return;
    selection_.mappable = wanted && regions_[0]->mapped() && regions_[1]->mapped();
    const auto whole_packs = [](std::span<const Block> blocks) {
      return !blocks.empty() && (blocks[0].offset | blocks[0].bytes) % sizeof(Pack) == 0;
    };
    selection_.bound = regions_[0] == regions_[1] && regions_[0]->group() != nullptr &&
                       whole_packs(order_.input) && whole_packs(order_.output);
  }

  void finish(Launch& launch, const Reduction& reduction) const {
    if (track_.plan.scratch_bytes > Rig::kScratchBytes)
      throw std::logic_error("a plan needs more scratch than a rig has");
    TrackLinker linker(track_, launch);
    launch.spilled_body =
        bind(track_.plan, launch.route, own_task(), linker, reduction, launch.program);
    launch.program.flush_system = leaves_gpu(launch.route, track_.node_map(), track_.transport());
    if (!launch.job.flows.empty()) launch.job.program = launch.program;
    launch.job.tag = track_.tag(Rig::kCollectives);
    for (const Order* order : launch.orders) {
      if (order->afterwards) launch.afterwards.push_back(*order->afterwards);
    }
  }

  Track& track_;
  Team& team_;
  const Order& order_;
  SelectionKey selection_;
  Override forced_;
  std::array<const Region*, 2> regions_{};
};

/// A kernel has one reduction.
bool go_together(const Planner* a, const Planner* b) {
  const Signature& x = a->order().signature;
  const Signature& y = b->order().signature;
  return x.reducer == Reducer{} || y.reducer == Reducer{} ||
         (x.reducer == y.reducer && x.scaling == y.scaling);
}

}  // namespace

void plan_collectives(Process& process, Track& track, std::span<const Order* const> orders,
                      std::vector<Launch>& launches) {
  std::vector<Planner> planners;
  planners.reserve(orders.size());
  std::vector<std::vector<Planner*>> bundles;
  for (const Order* order : orders) {
    Planner& planner = planners.emplace_back(process, track, *order);
    if (orders.size() == 1 || !planner.fuses()) {
      planner.plan_alone(launches.emplace_back(Launch{{order}}));
      continue;
    }
    const auto bundle = std::ranges::find_if(bundles, [&](const std::vector<Planner*>& others) {
      return others.size() < kMostFused &&
             std::ranges::all_of(others, std::bind_front(go_together, &planner));
    });
    (bundle == bundles.end() ? bundles.emplace_back() : *bundle).push_back(&planner);
  }
  for (const std::vector<Planner*>& bundle : bundles) {
    Launch& launch = launches.emplace_back();
    for (const Planner* planner : bundle) launch.orders.push_back(&planner->order());
    bundle.size() == 1 ? bundle[0]->plan_alone(launch) : Planner::plan_fused(bundle, launch);
  }
}

}  // namespace gpucoll
