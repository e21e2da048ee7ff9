// The launches of stream collectives. Every rank comes to the same routes by itself.

#include "core/lower/linker.hpp"
#include "core/stream/launch.hpp"
#include "core/stream/window.hpp"
#include "core/tuning/cost.hpp"

namespace gpucoll {
namespace {

/// Their steps must fit a body, on the largest node.
constexpr size_t kMaxFused = 128;

/// Blocks are at their addresses already, so only scratch has a base.
class StreamLinker final : public Linker {
 public:
  StreamLinker(const StreamComm& stream_comm, Launch& launch)
      : Linker(stream_comm.team(), launch.route, launch.job.flows), stream_comm_(stream_comm) {}

 private:
  uintptr_t base(const Operand& operand) override {
    return operand.kind == Operand::Kind::scratch ? stream_comm_.resources().scratch() : 0;
  }
  Link local_link(int index, Protocol protocol) override {
    return stream_comm_.link(index, protocol);
  }
  Proxy& proxy_to(uint64_t /*peer*/) override { return stream_comm_.proxy_thread().proxy(); }

  const StreamComm& stream_comm_;
};

std::vector<Block> shifted(std::vector<Block> blocks, uintptr_t shift) {
  for (Block& block : blocks) block.offset += shift;
  return blocks;
}

class Planner {
 public:
  Planner(Process& process, StreamComm& stream_comm, const StreamOp& stream_op)
      : stream_comm_(stream_comm),
        team_(stream_comm.team()),
        stream_op_(stream_op),
        selection_(plain_key(stream_op.signature.collective, team_.cluster(),
                             stream_comm.hardware(), stream_op.block_bytes)) {
    const gpucoll_settings& settings = team_.config.read().settings;
    forced_ = find_override(settings, process.rules, selection_);
    find_windows();
    selection_.blocking = false;
    selection_.on_stream = true;
    selection_.obey(settings, stream_op.signature.reducer, stream_op.signature.scaling);
  }

  /// Whether it fits one chunk of LL, and may take that.
  [[nodiscard]] bool fuses() const {
    const bool allowed =
        (forced_.algorithm == GPUCOLL_ALGORITHM_AUTO || forced_.names(Algorithm::one_shot)) &&
        (forced_.protocol == GPUCOLL_PROTOCOL_AUTO || forced_.protocol == GPUCOLL_PROTOCOL_LL);
    return allowed && stream_op_.block_bytes <= kLlChunkBytes &&
           stream_op_.reduction.scaling != Scaling::premultiplied &&
           lay_out(fused_method(), selection_);
  }

  void plan_alone(Launch& launch) {
    const Method method = stream_comm_.choices.method(selection_, forced_);
    launch.route = lay_out(method, selection_).value();
    if (launch.route.algorithm == Algorithm::one_shot && selection_.degree > kMaxLinks) {
      throw Error(Error::Kind::usage, "this stream call takes at most {} ranks", kMaxLinks + 1);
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
          shifted(stream_op_.input.empty() ? stream_op_.output : stream_op_.input, input_shift));
      return Buffers{input, views.emplace_back(shifted(
                                stream_op_.output.empty() ? stream_op_.input : stream_op_.output,
                                output_shift))};
    };
    NvlsHandle nvls_buffer = launch.route.multicasts() ? stream_comm_.nvls_buffer() : NvlsHandle{};
    if (launch.route.algorithm == Algorithm::nvls_zero_copy) {
      const MulticastGroup& group = *windows_[0]->group();
      const uintptr_t shift = group.views().all - group.views().own;
      task.everywhere = view(shift, shift);
      nvls_buffer = group.nvls_buffer();
    } else if (launch.route.zero_copy()) {
      for (int rank = 0; rank < task.size; ++rank)
        all.push_back(view(windows_[0]->shift_to(rank), windows_[1]->shift_to(rank)));
      task.all = all;
    }
    stream_comm_.plan.clear();
    build_plan(launch.route.algorithm, task, stream_comm_.plan);
    finish(launch, stream_op_.reduction);
    launch.program.nvls = nvls_buffer;
  }

  /// Each order keeps to one channel, where it sends and then receives.
  static void plan_fused(std::span<Planner* const> planners, Launch& launch) {
    const Planner& largest = **std::ranges::max_element(
        planners, {}, [](const Planner* planner) { return planner->stream_op_.block_bytes; });
    const Hardware& hardware = largest.selection_.hardware;
    const int channels = std::min(
        {static_cast<int>(planners.size()), hardware.flagged_channels, hardware.links.channels});
    launch.route = {.algorithm = Algorithm::one_shot,
                    .protocol = Protocol::ll,
                    .channels = channels,
                    .chunk_bytes = static_cast<uint32_t>(
                        round_up(largest.stream_op_.block_bytes, kChunkGranule)),
                    .channel_groups = channels,
                    .ring_count = channels,
                    .spans_nodes = largest.selection_.spans_nodes()};
    launch.estimate = [selection = largest.selection_,
                       turns = ceil_div(planners.size(), channels)] {
      const double one = price(fused_method(), selection).microseconds;
      return one + static_cast<double>(turns - 1) * (one - kStreamLaunchMicroseconds);
    };

    Plan& plan = largest.stream_comm_.plan;
    plan.clear();
    Reduction reduction;
    for (size_t index = 0; index < planners.size(); ++index) {
      const size_t first = plan.steps.size();
      build_one_shot(planners[index]->own_task(), plan);
      for (Step& step : std::span(plan.steps).subspan(first)) {
        step.lag = 0;
        step.channel_group = index % channels;
      }
      if (planners[index]->stream_op_.reduction.reducer != Reducer{})
        reduction = planners[index]->stream_op_.reduction;
    }
    largest.finish(launch, reduction);
  }

  [[nodiscard]] const StreamOp& stream_op() const { return stream_op_; }

 private:
  static Method fused_method() { return {Algorithm::one_shot, Protocol::ll, 1}; }

  [[nodiscard]] Task own_task() const {
    return {.pattern = stream_op_.pattern(),
            .root = stream_op_.signature.root,
            .size = team_.size(),
            .rank = team_.rank(),
            .own = {stream_op_.input, stream_op_.output},
            .ring = stream_comm_.node_map().ring(),
            .cluster = &team_.cluster(),
            .averages = stream_op_.reduction.takes_means()};
  }

  [[nodiscard]] const Window* window_of(int side) const {
    if ((side == 0 ? stream_op_.input : stream_op_.output).empty()) side = 1 - side;
    const std::vector<Block>& blocks = side == 0 ? stream_op_.input : stream_op_.output;
    const Allocation& home = stream_op_.homes[side];
    const Range range{blocks.front().offset - home.alias,
                      blocks.back().offset + blocks.back().bytes - home.alias};
    for (const std::shared_ptr<Window>& window : stream_comm_.windows) {
      if (!window->holds(range)) continue;
      if (window->lies_in(home)) return window.get();
      throw Error(Error::Kind::usage,
                  "a window's memory has been freed, and the window has not been released");
    }
    return nullptr;
  }

  /// Where only the root has a buffer, the others cannot tell whether it lies in a window.
  void find_windows() {
    const gpucoll_collective collective = stream_op_.signature.collective;
    const bool wanted = selection_.mappable || forced_.needs_exports();
    selection_.mappable = false;
    if (collective == coll_reduce || collective == coll_gather || collective == coll_scatter ||
        stream_op_.overwrites_input)
      return;
    windows_ = {window_of(0), window_of(1)};
    if (windows_[0] == nullptr || windows_[1] == nullptr) return;
    selection_.mappable = wanted && windows_[0]->mapped() && windows_[1]->mapped();
    const auto whole_packs = [](std::span<const Block> blocks) {
      return !blocks.empty() && (blocks[0].offset | blocks[0].bytes) % sizeof(Pack) == 0;
    };
    selection_.bound = windows_[0] == windows_[1] && windows_[0]->group() != nullptr &&
                       whole_packs(stream_op_.input) && whole_packs(stream_op_.output);
  }

  void finish(Launch& launch, const Reduction& reduction) const {
    if (stream_comm_.plan.scratch_bytes > StreamResources::kScratchBytes)
      throw std::logic_error("a plan needs more scratch than a rig has");
    StreamLinker linker(stream_comm_, launch);
    launch.spilled_body =
        bind(stream_comm_.plan, launch.route, own_task(), linker, reduction, launch.program);
    launch.program.flush_system =
        leaves_gpu(launch.route, stream_comm_.node_map(), stream_comm_.transport());
    if (!launch.job.flows.empty()) launch.job.program = launch.program;
    launch.job.tag = stream_comm_.tag(StreamResources::kCollectives);
    for (const StreamOp* stream_op : launch.stream_ops) {
      if (stream_op->afterwards) launch.afterwards.push_back(*stream_op->afterwards);
    }
  }

  StreamComm& stream_comm_;
  Team& team_;
  const StreamOp& stream_op_;
  SelectionKey selection_;
  Override forced_;
  std::array<const Window*, 2> windows_{};
};

/// A kernel has one reduction.
bool go_together(const Planner* a, const Planner* b) {
  const Signature& x = a->stream_op().signature;
  const Signature& y = b->stream_op().signature;
  return x.reducer == Reducer{} || y.reducer == Reducer{} ||
         (x.reducer == y.reducer && x.scaling == y.scaling);
}

}  // namespace

void plan_collectives(Process& process, StreamComm& stream_comm,
                      std::span<const StreamOp* const> stream_ops, std::vector<Launch>& launches) {
  std::vector<Planner> planners;
  planners.reserve(stream_ops.size());
  std::vector<std::vector<Planner*>> bundles;
  for (const StreamOp* stream_op : stream_ops) {
    Planner& planner = planners.emplace_back(process, stream_comm, *stream_op);
    if (stream_ops.size() == 1 || !planner.fuses()) {
      planner.plan_alone(launches.emplace_back(Launch{{stream_op}}));
      continue;
    }
    const auto bundle = std::ranges::find_if(bundles, [&](const std::vector<Planner*>& others) {
      return others.size() < kMaxFused &&
             std::ranges::all_of(others, std::bind_front(go_together, &planner));
    });
    (bundle == bundles.end() ? bundles.emplace_back() : *bundle).push_back(&planner);
  }
  for (const std::vector<Planner*>& bundle : bundles) {
    Launch& launch = launches.emplace_back();
    for (const Planner* planner : bundle) launch.stream_ops.push_back(&planner->stream_op());
    bundle.size() == 1 ? bundle[0]->plan_alone(launch) : Planner::plan_fused(bundle, launch);
  }
}

}  // namespace gpucoll
