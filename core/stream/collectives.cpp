// Plans the launches of stream collectives. There is no vote: every rank has the same arguments and
// the same windows, and so selects the same routes by itself.

#include "core/stream/launch.hpp"
#include "core/stream/window.hpp"
#include "core/tuning/cost.hpp"

namespace gpucoll {
namespace {

/// The steps of this many collectives fit one program's body, even on the largest node.
constexpr size_t kMaxFused = 128;
constexpr Method kFusedMethod{Algorithm::one_shot, Protocol::ll, 1};

/// Everything was allocated and connected when the communicator and its windows were set up.
class PreparedResources final : public Resources {
 public:
  PreparedResources(const StreamComm& comm, const Window* window) : comm_(comm), window_(window) {}

  std::optional<NvlsHandle> nvls_buffer(const Route& route) override {
    return route.zero_copy() ? window_->group()->nvls_buffer() : comm_.nvls_buffer();
  }
  uintptr_t scratch(uint64_t bytes) override {
    if (bytes > kStreamScratchBytes)
      throw std::logic_error("a plan needs more scratch memory than stream calls have");
    return comm_.resources().scratch();
  }
  /// The offsets of a stream op's blocks are addresses already.
  uintptr_t base(const Operand& /*operand*/) override { return 0; }
  std::optional<Link> local_link(int index, TransportKind /*kind*/, Protocol protocol) override {
    return comm_.link(index, protocol);
  }
  Link remote_link(const LinkPlace& place, const Route& route) override {
    return comm_.proxy().link(place, route.protocol, route.channels, route.slot_bytes());
  }
  uint64_t network_id(int rank) override { return comm_.team().network_id(rank); }

 private:
  const StreamComm& comm_;
  const Window* window_;
};

class Planner {
 public:
  Planner(StreamComm& comm, const StreamOp& op)
      : comm_(comm),
        team_(comm.team()),
        op_(op),
        key_(plain_key(op.signature.collective, team_.cluster(), comm.hardware(), op.block_bytes)) {
    const gpucoll_settings& settings = team_.read_config().settings;
    forced_ = find_override(settings, team_.process().rules, key_);
    // The kernels for LL take only blocks of the size that their route was selected for.
    if (!is_regular(key_.collective)) forced_.protocol = GPUCOLL_PROTOCOL_SIMPLE;
    find_windows();
    key_.blocking = false;
    key_.on_stream = true;
    key_.apply_settings(settings, op.signature.reducer, op.signature.scaling);
  }

  [[nodiscard]] const StreamOp& op() const { return op_; }

  /// Returns whether the op fits one LL chunk, and the settings allow that route.
  [[nodiscard]] bool can_fuse() const {
    const bool allowed =
        (forced_.algorithm == GPUCOLL_ALGORITHM_AUTO || forced_.names(Algorithm::one_shot)) &&
        (forced_.protocol == GPUCOLL_PROTOCOL_AUTO || forced_.protocol == GPUCOLL_PROTOCOL_LL);
    return allowed && op_.block_bytes <= kLlChunkBytes &&
           op_.reduction.scaling != Scaling::premultiplied && lay_out(kFusedMethod, key_);
  }

  void plan_alone(Launch& launch) const {
    Task task = own_task();
    std::vector<std::vector<Block>> storage;
    // A Bcast has one buffer, which is an input only on the root.
    const auto shifted = [&](bool input, uintptr_t shift) -> std::span<const Block> {
      const bool takes_input = input ? !op_.input.empty() : op_.output.empty();
      for (Block& block : storage.emplace_back(takes_input ? op_.input : op_.output))
        block.offset += shift;
      return storage.back();
    };
    if (key_.bound) {
      const auto& views = windows_[0]->group()->views();
      task.bound_multicast = {shifted(true, views.all - views.own),
                              shifted(false, views.all - views.own)};
    }
    std::vector<Buffers> all;
    std::vector<Origins> origins;
    for (int index = 0; key_.mappable && index < std::ssize(task.locals()); ++index) {
      const Buffers& buffers =
          all.emplace_back(Buffers{shifted(true, windows_[0]->shift_to(index)),
                                   shifted(false, windows_[1]->shift_to(index))});
      origins.push_back({buffers.input[0].offset, buffers.output[0].offset});
    }
    task.all = all;
    task.mapped = origins;
    launch.ops = {&op_};
    launch.estimate = [&route_cache = comm_.route_cache, key = key_, forced = forced_] {
      return estimate_method(route_cache.method(key, forced), key).microseconds;
    };
    finish(launch, std::nullopt, {&task, 1}, op_.reduction);
    if (waits_in_one_block(launch.route)) launch.barrier = make_barrier();
  }

  static void plan_fused(std::span<const Planner* const> planners, Launch& launch) {
    const Planner& largest = **std::ranges::max_element(
        planners, {}, [](const Planner* planner) { return planner->op_.block_bytes; });
    const Hardware& hardware = largest.key_.hardware;
    const int channels = std::min(
        {static_cast<int>(planners.size()), hardware.ll_channels, hardware.links.channels});
    const Route route{
        .algorithm = kFusedMethod.algorithm,
        .protocol = kFusedMethod.protocol,
        .channels = channels,
        .chunk_bytes = static_cast<uint32_t>(round_up(largest.op_.block_bytes, kChunkGranule)),
        .channel_groups = channels,
        .ring_count = channels,
        .spans_nodes = largest.key_.spans_nodes()};
    launch.estimate = [key = largest.key_, per_channel = ceil_div(planners.size(), channels)] {
      const double one = estimate_method(kFusedMethod, key).microseconds;
      return one + static_cast<double>(per_channel - 1) * (one - kStreamLaunchMicroseconds);
    };
    std::vector<Task> tasks;
    Reduction reduction;
    for (const Planner* planner : planners) {
      launch.ops.push_back(&planner->op_);
      tasks.push_back(planner->own_task());
      if (planner->op_.reduction.reducer != Reducer{}) reduction = planner->op_.reduction;
    }
    largest.finish(launch, route, tasks, reduction);
  }

 private:
  /// A rank that is early would otherwise keep many multiprocessors from the application's kernels,
  /// only to spin. The barrier costs a launch, which is a few percent of a call of this size.
  [[nodiscard]] bool waits_in_one_block(const Route& route) const {
    constexpr uint64_t kMinBytes = 8 * kMiB;
    constexpr int kMinChannels = 8;
    const size_t peers = team_.locals().size() - 1;
    const bool has_block_per_rank = has_shares(key_.pattern) || key_.collective == coll_alltoall;
    return is_regular(key_.collective) && route.channels >= kMinChannels &&
           op_.block_bytes * (has_block_per_rank ? team_.size() : 1) >= kMinBytes && peers > 0 &&
           peers * sizeof(Link) <= sizeof(Program::body) &&
           !comm_.node_map().sharing().time_sliced();
  }

  [[nodiscard]] std::unique_ptr<Program> make_barrier() const {
    std::vector<Link> links;
    for (int index = 0; index < std::ssize(team_.locals()); ++index) {
      if (index != team_.index()) links.push_back(comm_.link(index, Protocol::ll));
    }
    auto program = std::make_unique<Program>();
    write_body({std::as_bytes(std::span(links))}, *program);
    program->links = links.size();
    program->channels = program->width = 1;
    program->threads = 2 * kWarpThreads;
    program->scaled = kScalesNothing;
    program->entry_barrier = true;
    return program;
  }

  [[nodiscard]] Task own_task() const {
    return {.pattern = key_.pattern,
            .root = op_.signature.root,
            .size = team_.size(),
            .rank = team_.rank(),
            .own = {op_.input, op_.output},
            .cluster = &team_.cluster(),
            .averages = op_.reduction.takes_means()};
  }

  /// Side 0 is the input, and side 1 the output.
  [[nodiscard]] const Window* window_of(int side) const {
    if ((side == 0 ? op_.input : op_.output).empty()) side = 1 - side;
    const std::vector<Block>& blocks = side == 0 ? op_.input : op_.output;
    const Allocation& home = op_.homes[side];
    const Range range{blocks.front().offset - home.alias,
                      blocks.back().offset + blocks.back().bytes - home.alias};
    for (const std::shared_ptr<Window>& window : comm_.windows) {
      if (!window->holds(range)) continue;
      if (window->lies_in(home, range)) return window.get();
      throw Error(Error::Kind::usage,
                  "a window's memory has been freed, and the window has not been released");
    }
    return nullptr;
  }

  void find_windows() {
    const gpucoll_collective collective = op_.signature.collective;
    const bool wanted = std::exchange(key_.mappable, false) || forced_.needs_exports();
    // If only the root has some buffer, the other ranks cannot tell whether it lies in a window.
    if (collective == coll_reduce || collective == coll_gather || collective == coll_scatter ||
        op_.overwrites_input)
      return;
    // With counts, a rank's buffers may be empty, and its peers do not know its displacements.
    if (collective == coll_allgatherv || collective == coll_alltoallv ||
        collective == coll_reduce_scatter)
      return;
    windows_ = {window_of(0), window_of(1)};
    if (windows_[0] == nullptr || windows_[1] == nullptr) return;
    key_.mappable = wanted && windows_[0]->mapped() && windows_[1]->mapped();
    const auto whole_packs = [](std::span<const Block> blocks) {
      return !blocks.empty() && (blocks[0].offset | blocks[0].bytes) % sizeof(Pack) == 0;
    };
    key_.bound = windows_[0] == windows_[1] && windows_[0]->group() != nullptr &&
                 whole_packs(op_.input) && whole_packs(op_.output);
  }

  void finish(Launch& launch, std::optional<Route> route, std::span<const Task> tasks,
              const Reduction& reduction) const {
    PreparedResources resources(comm_, windows_[0]);
    LowerArgs args{key_,  forced_,   comm_.route_cache, route,
                   tasks, reduction, comm_.node_map(),  comm_.transport()};
    // A stream call has no fallback.
    const Lowered lowered = lower(args, resources, launch).value();
    if (lowered.status != Status::ready) throw Error(Error::Kind::system, lowered.reason);
    if (!launch.flows.empty()) launch.job.program = launch.program;
    launch.job.tag = comm_.tag(StreamResources::kCollectives);
    for (const StreamOp* op : launch.ops) {
      launch.afterwards.resize(std::max(launch.afterwards.size(), op->afterwards.size()));
      for (size_t i = 0; i < op->afterwards.size(); ++i)
        launch.afterwards[i].push_back(op->afterwards[i]);
    }
  }

  StreamComm& comm_;
  Team& team_;
  const StreamOp& op_;
  SelectionKey key_;
  Override forced_;
  std::array<const Window*, 2> windows_{};
};

/// A kernel can do only one kind of reduction.
bool can_share_kernel(const Planner* a, const Planner* b) {
  const Signature& x = a->op().signature;
  const Signature& y = b->op().signature;
  return x.reducer == Reducer{} || y.reducer == Reducer{} ||
         (x.reducer == y.reducer && x.scaling == y.scaling);
}

}  // namespace

void plan_collectives(StreamComm& comm, std::span<const StreamOp* const> ops,
                      std::vector<Launch>& launches) {
  std::vector<Planner> planners;
  planners.reserve(ops.size());
  std::vector<std::vector<const Planner*>> bundles;
  for (const StreamOp* op : ops) {
    const Planner& planner = planners.emplace_back(comm, *op);
    if (ops.size() == 1 || !planner.can_fuse()) {
      planner.plan_alone(launches.emplace_back());
      continue;
    }
    const auto bundle = std::ranges::find_if(bundles, [&](const auto& others) {
      return others.size() < kMaxFused &&
             std::ranges::all_of(others, std::bind_front(can_share_kernel, &planner));
    });
    (bundle == bundles.end() ? bundles.emplace_back() : *bundle).push_back(&planner);
  }
  for (const std::vector<const Planner*>& bundle : bundles) {
    Launch& launch = launches.emplace_back();
    bundle.size() == 1 ? bundle[0]->plan_alone(launch) : Planner::plan_fused(bundle, launch);
  }
}

}  // namespace gpucoll
