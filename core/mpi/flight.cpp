#include "core/mpi/flight.hpp"

#include "core/agree/errors.hpp"
#include "core/agree/size_checksum.hpp"
#include "util/log.hpp"

namespace gpucoll {
namespace {

/// Long enough that ranks which are a little late cost no second launch, and short enough not to
/// hold up cudaFree or a kernel's first launch noticeably.
constexpr uint32_t kSpinTimeoutNs = 2'000'000;
/// For a nonblocking call's launch that the application's next kernel would have to wait for.
constexpr uint32_t kOrderedSpinTimeoutNs = 30'000;
/// Where kernels take turns, the peer cannot come until this one has gone.
constexpr uint32_t kTimeSlicedSpinTimeoutNs = 5'000;

}  // namespace

Flight::Flight(Process& process, Team& team, const Call& call, const CommConfig::Snapshot& config,
               std::shared_ptr<DeviceContext> device_context, Buffer input, Buffer output)
    : process_(process),
      team_(team),
      device_context_(std::move(device_context)),
      config_(config),
      reduction_(call.reduction()),
      signature_(call.signature()),
      pattern_(call.pattern()),
      form_(call.args().form),
      overwrites_input_(call.in_place() && pattern_ == Pattern::exchange),
      displaces_output_(call.in_place() && pattern_ == Pattern::reduce_scatter && team.rank() > 0),
      input_(std::move(input)),
      output_(std::move(output)) {
  signature_.settings = config.fingerprint;
}

/// Calls that wait for their turn hold no memory, so this is left until the post.
void Flight::make_copies() {
  for (Buffer* buffer : {&input_, &output_}) {
    if (buffer->usable() && !(displaces_output_ && buffer == &output_)) continue;
    buffer->use_copy(process_, *device_context_,
                     buffer->touches_host() ? Pool::Kind::pinned : Pool::Kind::device);
  }
}

Flight::~Flight() {
  if (phase_ == Phase::done) return;
  if (device_context_ && may_have_begun()) process_.poison(device_context_);
  if (at_gate_ || (phase_ == Phase::executing && executable_.program.has_work()))
    device_context_->device().abort();
  // Giving memory up does not wait for the kernels that pack and unpack.
  if ((input_.is_copy() || output_.is_copy()) && (marker_ || may_have_begun()))
    device_context_->device().synchronize();
  release_queue();
}

/// On this rank, or on a peer that has had all votes.
bool Flight::may_have_begun() const {
  return at_gate_ || (phase_ == Phase::tally && consented_) ||
         (phase_ >= Phase::queued && phase_ < Phase::unpack);
}

void Flight::keep_watch() {
  if (device_context_ && device_context_->broken())
    throw Error(Error::Kind::remote, "another call has failed, and has spoiled this one's links");
  if (!watchdog_.due()) return;
  watchdog_.inspect(
      process_, team_,
      {signature_.describe(), first_tag_,
       phase_ <= Phase::tally && agreement_ ? &*agreement_ : nullptr, node_map_.get()});
}

void Flight::descriptor(const CallId& call_id, bool may_be_ordered) {
  tag_ = first_tag_ = call_id.tag();
  CallDescriptor& descriptor = agreement_.emplace(process_, team_, tag_, call_id).own();
  descriptor.signature = signature_;
  descriptor.peer_info =
      device_context_ ? device_context_->peer_info_index() : CallDescriptor::kIdle;
  descriptor.sharers = device_context_ ? device_context_->sharers() : 1;
  descriptor.ordered = may_be_ordered_ = may_be_ordered;
  descriptor.expects_time_slicing = team_.was_time_sliced();
  descriptor.input = descriptor.output = {};
  try {
    if (!staged) {
      make_copies();
      team_.spans_nodes() ? describe_across_nodes()
                          : describe_buffers(descriptor.expects_time_slicing);
    }
  } catch (const Error& error) {
    // There was no memory for a packed copy. Staging needs none on the device.
    process_.warn_of_shortage(error.what());
    staged = true;
  }
  descriptor.fallback = staged ? Status::stock : team_.fallback;
  agreement_->publish();
  phase_ = Phase::gather;
}

void Flight::repost() {
  watchdog_ = {};
  asked_for_standby_ = false;
  tag_ = mix(tag_, 0);
  restarted_ = true;
  // Kernels find this rank's memory by its address, but the peers' mappings lead to an allocation.
  bool moved = false;
  if (route().zero_copy() && device_context_) {
    for (Buffer* buffer : {&input_, &output_}) moved |= buffer->relocate(*process_.backend);
  }
  CallDescriptor& descriptor = agreement_.emplace(process_, team_, tag_, std::nullopt).own();
  descriptor.signature = signature_;
  descriptor.ordered = may_be_ordered_;
  descriptor.moved = moved;
  agreement_->publish();
  phase_ = Phase::gather;
}

/// Where kernels take turns, only mapped buffers are quick. So there a rank offers a copy if it
/// cannot offer its own memory.
void Flight::describe_buffers(bool time_sliced) {
  const uint64_t bytes = std::max(input_.largest_block_bytes(), output_.largest_block_bytes());
  const bool wanted =
      team_.size() > 1 && team_.fallback < Status::no_mapping_now &&
      (time_sliced || worth_mapping(bytes, team_.size()) ||
       may_need_exports(config_.settings, process_.rules,
                        process_.tool_state ? process_.tool_state->forced : std::nullopt,
                        signature_.collective, team_.size(), bytes));
  counts_uses_ = wanted && !time_sliced && form_ != GPUCOLL_PERSISTENT;
  const auto describe = [&](Buffer& buffer, Exports::Lease& lease, std::span<Block> blocks) {
    lease = wanted ? export_of(buffer, time_sliced) : nullptr;
    if (wanted && time_sliced && !lease && device_context_ && !buffer.is_copy()) {
      buffer.use_copy(process_, *device_context_, Pool::Kind::device);
      lease = export_of(buffer, true);
    }
    BufferExport offer = buffer.describe(blocks);
    if (lease) {
      offer.allocation = buffer.home().id;
      offer.export_index = *lease;
    }
    return offer;
  };
  CallDescriptor& descriptor = agreement_->own();
  descriptor.input = describe(input_, leases_[0], descriptor.blocks);
  descriptor.output =
      describe(output_, leases_[1], std::span(descriptor.blocks).subspan(descriptor.input.blocks));
  descriptor.packed = input_.is_copy();
}

Exports::Lease Flight::export_of(const Buffer& buffer, bool time_sliced) {
  if (!may_offer(buffer, time_sliced) || !buffer.home().on_device()) return nullptr;
  using enum Exports::Claim;
  const Exports::Claim claim = counts_uses_                      ? if_reused
                               : time_sliced && buffer.is_copy() ? unbounded
                                                                 : at_once;
  return process_.exports().offer(device_context_->device(), buffer.home(), claim);
}

/// Every rank of the node does this at once, so none reads the offers before the next attempt.
void Flight::describe_again(bool time_sliced) {
  status_ = Status::again;
  phase_ = Phase::vote;
  try {
    describe_buffers(time_sliced);
  } catch (const Error& error) {
    process_.warn_of_shortage(error.what());
    status_ = Status::stock;
  }
}

/// The tally tells every node.
void Flight::vote_for_staging() {
  status_ = Status::stock;
  phase_ = Phase::vote;
}

bool Flight::may_offer(const Buffer& buffer, bool time_sliced) const {
  const bool safe = buffer.is_copy() || !overwrites_input_ || &buffer == &output_;
  return buffer.shareable() && safe &&
         (process_.settings.zero_copy || (buffer.is_copy() && time_sliced));
}

void Flight::count_uses() {
  for (const Buffer* buffer : {&input_, &output_}) {
    if (may_offer(*buffer, false) && buffer->home().on_device())
      process_.exports().count_use(buffer->home());
  }
}

void Flight::describe_across_nodes() {
  blocks_.resize(input_.blocks() + output_.blocks());
  input_.describe(blocks_);
  output_.describe(std::span(blocks_).subspan(input_.blocks()));
  CallDescriptor& descriptor = agreement_->own();
  descriptor.capabilities = {team_.links, degree_of(pattern_, team_.size(), own_blocks())};
  descriptor.size_checksum = size_checksum_of(pattern_, team_.rank(), team_.size(), own_blocks());
}

Buffers Flight::own_blocks() const {
  if (!team_.spans_nodes()) return agreement_->own().buffers();
  return {std::span(blocks_).first(input_.blocks()), std::span(blocks_).subspan(input_.blocks())};
}

Flight::Decision Flight::agree() {
  keep_watch();
  if (phase_ == Phase::gather) {
    // A GPU answers its processes' queries one by one, so half of them ask while the posts travel.
    if (ordered && team_.index() % 2 == 0 && device_context_ && device_context_->stands_by())
      clear_for_standby();
    if (!agreement_->gather()) return Decision::pending;
    if (const Decision decision = read_descriptors(); decision != Decision::pending)
      return decision;
  }
  for (;;) {
    if (phase_ == Phase::prepare) prepare();
    if (phase_ == Phase::vote) vote();
    if (phase_ == Phase::tally) {
      // A kernel takes longer to start than one round of votes, and less long than several.
      if (team_.spans_nodes() && team_.cluster().nodes() <= Doubling::kMaxInOneRound)
        launch_early();
      tally_ = agreement_->tally(blank_);
      if (tally_) phase_ = Phase::counted;
      if (!tally_ && team_.spans_nodes()) launch_early();
    }
    if (phase_ != Phase::counted || !tally_ || !settle_gate(*tally_)) return Decision::pending;
    if (const Decision decision = conclude(*tally_); decision != Decision::pending) return decision;
  }
}

/// Only a sole call knows that its kernel will be the next.
void Flight::launch_early() {
  if (!exclusive || at_gate_ || status_ != Status::ready || !executable_.program.has_work() ||
      node_map_->time_sliced())
    return;
  at_gate_ = true;
  launch();
}

/// Returns false until a kernel that may not go on has gone.
bool Flight::settle_gate(const Vote& tally) {
  if (!at_gate_) return true;
  device_context_->device().decide(tally.passes());
  if (tally.passes()) return true;
  if (device_context_->device().poll() == Device::Outcome::running) return false;
  if (proxy_ != nullptr) std::exchange(proxy_, nullptr)->stop();
  at_gate_ = false;
  return true;
}

Flight::Decision Flight::read_descriptors() {
  phase_ = Phase::prepare;
  const std::span descriptors = agreement_->descriptors();
  if (restarted_) {
    prepared_ = std::ranges::none_of(descriptors, &CallDescriptor::moved);
    if (!prepared_) describe_again(node_map_->time_sliced());
    return Decision::pending;
  }
  if (!agreement_->all_posted()) return Decision::stock;

  bool all_expected_time_slicing = true;
  agreement_->compare_calls(blank_);
  for (size_t index = 0; index < descriptors.size(); ++index) {
    const CallDescriptor& descriptor = *descriptors[index];
    if (!team_.spans_nodes() && !descriptor.is_sound(team_.size()))
      throw Error(Error::Kind::system, "the shared memory of rank {} is corrupt", index);
    blank_.capabilities.fallback = std::max(blank_.capabilities.fallback, descriptor.fallback);
    all_expected_time_slicing = all_expected_time_slicing && descriptor.expects_time_slicing;
  }
  if (!blank_.calls_match() || blank_.capabilities.fallback >= Status::no_kernels) {
    vote_for_staging();
    return Decision::pending;
  }
  node_map_ = team_.node_map(descriptors);
  if (team_.spans_nodes()) {
    read_capabilities();
  } else if (node_map_->leaders().empty()) {
    return Decision::stock;
  } else if (node_map_->time_sliced() && !all_expected_time_slicing) {
    describe_again(true);
  }
  return Decision::pending;
}

void Flight::read_capabilities() {
  blank_.capabilities.include({node_map_->hardware(TransportKind::p2p).links});
  for (const CallDescriptor* descriptor : agreement_->descriptors()) {
    blank_.capabilities.include(descriptor->capabilities);
    blank_.size_checksum += descriptor->size_checksum;
  }
}

void Flight::prepare() {
  if (!prepared_) {
    const Given given{process_, team_,          *node_map_,          agreement_->descriptors(),
                      pattern_, form_,          blank_.capabilities, own_blocks(),
                      config_,  reduction_,     device_context_,     input_,
                      output_,  exposes_input()};
    const std::optional route = find_route(given);
    if (!route) return;
    executable_.route = *route;
    reason_.clear();
    status_ = Preparation(given, executable_).prepare(reason_);
    if (status_ == Status::stock && !reason_.empty()) process_.warn_of_shortage(reason_);
  }
  phase_ = Phase::vote;
  const bool will_run = restarted_ || form_ != GPUCOLL_PERSISTENT;
  if (status_ == Status::ready && will_run && opens_by_vote() && device_context_) open_buffers();
}

/// The one rank that has a kernel need not ask whether its default stream has drained.
bool Flight::opens_by_vote() const {
  const bool sole_delegate =
      route().delegated() && node_map_->on_one_gpu() && node_map_->leaders()[0] == team_.index();
  return route().zero_copy() && !route().entry_barrier && !sole_delegate;
}

/// With no greeting, a rank's vote tells its peers that they may touch its buffers.
void Flight::open_buffers() {
  Device& device = device_context_->device();
  const Stream stream = ordered ? Stream::ordered : Stream::free;
  if (packs_before_vote() && input_.pack(*device_context_, stream)) {
    marker_ = device.mark(stream);
  } else if (ordered) {
    marker_ = device.mark_default_stream();
  }
}

/// Whether peers that map this rank's buffers would touch its input, or what that is packed from.
bool Flight::exposes_input() const {
  const bool pushes = pattern_ == Pattern::allgather || pattern_ == Pattern::exchange;
  return !pushes || (overwrites_input_ && !output_.is_copy());
}

bool Flight::packs_before_vote() const {
  return opens_by_vote() && (route().delegated() || exposes_input());
}

bool Flight::marker_passed() {
  if (marker_ && marker_->passed()) marker_.reset();
  return !marker_;
}

void Flight::vote() {
  if (!marker_passed()) return;
  const bool queues = status_ == Status::ready && executable_.program.has_work();
  // Until a first tally, other nodes may not have begun the call. A proposal would hold up later
  // calls, which they may be waiting for.
  const bool defers = queues && team_.spans_nodes() && agreement_->attempt() == 0 && !exclusive;
  consented_ = status_ == Status::ready && !defers;
  if (defers) {
    agreement_->vote(Status::again, 0);
  } else {
    agreement_->vote(status_, queues ? device_context_->queue().propose(tag_) : 0);
  }
  phase_ = Phase::tally;
  // Now, while the votes travel.
  if (executable_.may_stand_by && stream() == Stream::ordered) clear_for_standby();
}

void Flight::clear_for_standby() {
  if (!std::exchange(asked_for_standby_, true) && device_context_->clear_for_standby())
    ordered = false;
}

Flight::Decision Flight::conclude(const Vote& tally) {
  tally.check_calls();
  blank_.capabilities = tally.capabilities;
  if (team_.spans_nodes()) team_.links.include(tally.capabilities.links);
  if (!tally.passes()) {
    if (device_context_) device_context_->queue().leave(tag_);
    if (tally.status > Status::again && tally.status < Status::stock) {
      blank_.capabilities.fallback = std::max(blank_.capabilities.fallback, tally.status);
      if (tally.status > Status::no_mapping_now) {
        team_.fallback = std::max(team_.fallback, tally.status);
        warn_of(tally);
      }
    }
    phase_ = Phase::prepare;
    if (tally.status < Status::no_kernels && tally.size_checksum == 0) return Decision::pending;
    if (restarted_) {
      throw Error(
          Error::Kind::device,
          "a persistent request has a new buffer, and rank {} lacks the memory to prepare it again",
          tally.rank);
    }
    return tally.status == Status::refused ? Decision::stock : Decision::staged;
  }

  if (process_.settings.verbose > 0 && team_.rank() == 0 && !prepared_) {
    say("{} on {} ranks: {}{}", signature_.describe(), team_.size(), route().describe(),
        team_.label());
  }
  prepared_ = true;
  if (form_ == GPUCOLL_PERSISTENT && !restarted_) {
    finish_kernel();
    agreement_.reset();
    phase_ = Phase::done;
    return Decision::kernels;
  }
  if (executable_.program.has_work()) device_context_->queue().settle(tag_, tally.time);
  phase_ = Phase::queued;
  return Decision::kernels;
}

void Flight::warn_of(const Vote& tally) {
  const bool news = tally.status > process_.warned_of;
  process_.warned_of = std::max(process_.warned_of, tally.status);
  if (tally.rank != team_.rank() || (!news && process_.settings.verbose == 0)) return;
  const int rank = process_.job.rank;
  if (tally.status == Status::no_zero_copy) {
    say("rank {} cannot map a peer's buffer ({}). Zero-copy is off.", rank, reason_);
  } else if (tally.status == Status::no_peer_memory) {
    say("rank {} cannot share GPU memory with a peer ({}). Kernels will use pinned host memory, "
        "which is slower. Let every rank see all GPUs, and leave it 64 MiB of device memory.",
        rank, reason_);
  } else {
    say("rank {} cannot share pinned memory with a peer or the network ({}). Collectives will be "
        "staged through the host, which is much slower.",
        rank, reason_);
  }
}

Stream Flight::stream() const {
  return ordered && !opens_by_vote() ? Stream::ordered : Stream::free;
}

bool Flight::run() {
  keep_watch();
  if (phase_ == Phase::queued) {
    if (executable_.program.has_work() && !device_context_->queue().is_next(tag_)) return false;
    check_buffers_are_lent();
    if (executable_.program.has_work()) {
      if (!std::exchange(at_gate_, false)) launch();
    } else if (!executable_.targets.empty()) {
      input_.pack_to(executable_.targets, *device_context_, stream());
      marker_ = device_context_->device().mark(stream());
    } else if (device_context_ && route().delegated()) {
      device_context_->dismiss();  // its delegate may need the whole GPU
    }
    if (!route().zero_copy()) {
      agreement_.reset();
      if (counts_uses_) count_uses();
    }
    phase_ = Phase::executing;
  }
  if (phase_ == Phase::executing) {
    if (proxy_ != nullptr && proxy_->progress()) proxy_ = nullptr;
    const Device::Outcome outcome = executable_.program.has_work()
                                        ? device_context_->device().poll()
                                        : Device::Outcome::finished;
    if (outcome == Device::Outcome::yielded || outcome == Device::Outcome::missed) {
      check_buffers_are_lent();
      executable_.program.resume = outcome == Device::Outcome::yielded;
      start_kernel(false);
    }
    if (outcome != Device::Outcome::finished || proxy_ != nullptr || !marker_passed()) return false;
    finish_kernel();
    if (executable_.program.has_work()) device_context_->note_end();
    phase_ = Phase::await_visitors;
  }
  if (phase_ == Phase::await_visitors) {
    if (!visitors_finished()) return false;
    check_buffers_are_lent();
    agreement_.reset();
    if (device_context_ && output_.unpack(*device_context_, stream())) {
      marker_ = device_context_->device().mark(stream());
    }
    phase_ = Phase::unpack;
  }
  if (!marker_passed()) return false;
  phase_ = Phase::done;
  if (form_ == GPUCOLL_NONBLOCKING) release_memory();
  return true;
}

/// The application may leave a finished request alone for long, and may have very many.
void Flight::release_memory() {
  input_ = output_ = Buffer({}, false);
  leases_ = {};
  executable_.mappings.clear();
  executable_.scratch = executable_.spill = nullptr;
}

/// A peer may give up after its vote. Its error record comes before its application can touch them.
void Flight::check_buffers_are_lent() const {
  if (route().zero_copy()) check_consent(team_, first_tag_);
}

void Flight::launch() {
  if (!packs_before_vote()) input_.pack(*device_context_, stream());
  if (pattern_ == Pattern::accumulate) output_.pack(*device_context_, stream());
  if (!executable_.flows.empty()) {
    proxy_ = &team_.proxy(device_context_, config_);
    proxy_->start(executable_.program, executable_.flows, tag_);
  }
  if (executable_.spill) {
    device_context_->device().upload(executable_.spill.get(),
                                     std::as_bytes(std::span(executable_.spilled_body)), stream());
  }
  executable_.program.resume = false;
  start_kernel(executable_.may_stand_by);
}

void Flight::start_kernel(bool may_stand_by) {
  const bool in_the_way = form_ != GPUCOLL_BLOCKING && stream() == Stream::ordered;
  executable_.program.spin_timeout_ns = node_map_->time_sliced() ? kTimeSlicedSpinTimeoutNs
                                        : in_the_way             ? kOrderedSpinTimeoutNs
                                                                 : kSpinTimeoutNs;
  executable_.program.gated = at_gate_;
  if (device_context_->run(executable_.program, stream(), may_stand_by))
    team_.add(counter_standby_calls, 1);
}

Collnet* Flight::due_collnet() {
  std::optional<Collnet>& collnet = executable_.collnet;
  return phase_ == Phase::executing && collnet && collnet->due() ? &*collnet : nullptr;
}

void Flight::release_queue() {
  if (proxy_ != nullptr) std::exchange(proxy_, nullptr)->stop();
  if (device_context_) device_context_->queue().leave(tag_);
}

void Flight::finish_kernel() {
  release_queue();
  // Pairs with `visitors_finished`, and passes on what `Device::poll` acquired.
  if (agreement_) agreement_->own().finished.store(true, std::memory_order_release);
}

bool Flight::visitors_finished() {
  return std::ranges::all_of(executable_.visitors, [&](int visitor) {
    return agreement_->descriptors()[visitor]->finished.load(std::memory_order_acquire);
  });
}

}  // namespace gpucoll
