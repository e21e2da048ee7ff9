// An MPI call's part in the voting loop: what it publishes, and what it does in each attempt.

#include "core/agree/errors.hpp"
#include "core/algorithms/doubling.hpp"
#include "core/mpi/operation.hpp"

namespace gpucoll {
namespace {

/// A call that is waiting for another node holds up a later call for this long. A call of the same
/// team would have to wait for that node too, unless the nodes start their calls in different
/// orders.
constexpr std::chrono::microseconds kPatienceOfSameTeam(1000);
constexpr std::chrono::microseconds kPatienceOfOtherTeam(100);
/// Programs repeat themselves, so this many later calls of its sequence then take no such risk.
constexpr int kCautiousCalls = 100;

}  // namespace

/// A call that is still queued holds no memory, so packed copies are allocated only here.
void Operation::publish_descriptor() {
  watchdog_.emplace(team_, call_tag_, &signature_);
  if (form_ == GPUCOLL_PERSISTENT && team_.spans_nodes())
    team_.process().vote_inbox()->starts[call_tag_] = 0;
  CallDescriptor& own = agreement_.emplace(team_, run_tag_, call_id_, signature_).own();
  own.capabilities = team_.known();
  own.precedent = precedent_.tag;
  own.memories = memories_;
  own.peer_info = device_context_ ? device_context_->peer_info_index() : CallDescriptor::kIdle;
  own.sharers = device_context_ ? device_context_->sharers() : 1;
  own.ordered = form_ == GPUCOLL_PERSISTENT ? is_short_ : default_stream_.goes_behind();
  own.expects_time_slicing = team_.last_sharing().always_exports();
  if (!buffers_ || describe_buffers(team_.last_sharing()) == Status::stock)
    own.capabilities.fallback = Status::stock;
  agreement_->publish();
}

/// Returns `again`, because peers may read a new description only after the next vote. Returns
/// `stock` if there is no memory for a packed copy, since staging needs none on the device.
Status Operation::describe_buffers(const GpuSharing& sharing) try {
  buffers_->describe(agreement_->own(), device_context_.get(), sharing);
  return Status::again;
} catch (const Error& error) {
  team_.process().warn_of_shortage(error.what());
  return Status::stock;
}

std::optional<Voter::Proposal> Operation::attempt(Agreement& agreement) {
  if (offer_ && agreement.is_first_attempt()) {
    agreement.capabilities() = agreed_;
    return {{Status::ready, offer_->time(), route().speculative}};
  }
  if (!status_ && agreement.is_first_attempt()) {
    if (!node_map_) node_map_ = team_.node_map(agreement.descriptors(), device_context_.get());
    if (!node_map_) return std::nullopt;
    status_ = read_descriptors();
  }
  if (!status_) status_ = prepare_program();
  if (!status_ || !copies_are_done()) return std::nullopt;
  const std::optional proposal =
      *status_ == Status::ready && will_run() ? propose() : Proposal{*status_};
  if (proposal) status_.reset();
  return proposal;
}

/// Takes a place in the run queue. In the first attempt, other nodes may not have begun this call,
/// and may be waiting for a later call that the place holds up. `make_way` then withdraws it.
std::optional<Voter::Proposal> Operation::propose() {
  const bool is_tentative = team_.spans_nodes() && agreement_->is_first_attempt();
  if (is_tentative && (agreement_->is_vetoed() || sequence_.cautious_calls > 0)) {
    sequence_.cautious_calls = std::max(0, sequence_.cautious_calls - 1);
    return {{Status::again}};
  }
  // A node may have given up since its first vote. This rank can still fail and keep its links.
  if (!agreement_->is_first_attempt()) check_call(team_, call_tag_);
  const bool may_launch = is_tentative && node_map_->sharing().allows_early_launch();
  if (!has_kernel()) return {{Status::ready, 0, may_launch && prepared_->can_speculate}};
  RunQueue& queue = device_context_->queue();
  const std::optional time = queue.propose(run_tag_, team_.key());
  if (!time) return std::nullopt;
  // A request's gated kernel would keep multiprocessors from the application while it waits.
  const bool wants_launch =
      route().speculative ? prepared_->can_speculate : form_ == GPUCOLL_BLOCKING;
  const bool launches = may_launch && wants_launch && queue.try_to_reserve();
  return {{Status::ready, *time, launches && route().speculative}};
}

/// Returns a status if the descriptors alone decide the first attempt. All ranks of a node read the
/// same descriptors, so if one describes its buffers again, all do.
std::optional<Status> Operation::read_descriptors() {
  const std::span descriptors = agreement_->descriptors();
  if (decided_) {
    keeps_program_ = std::ranges::none_of(descriptors, &CallDescriptor::moved);
    return keeps_program_ ? std::nullopt : std::optional(describe_buffers(node_map_->sharing()));
  }
  watchdog_->watch_links(node_map_.get());
  const bool all_repeat = precedent_.tag != 0 &&
                          std::ranges::count(descriptors, precedent_.tag,
                                             &CallDescriptor::precedent) == std::ssize(descriptors);
  precedent_.repeats = all_repeat ? precedent_.repeats + 1 : 0;
  if (team_.spans_nodes()) {
    agreement_->capabilities().include({node_map_->hardware(TransportKind::p2p).links});
  } else if (node_map_->leaders().empty()) {
    return Status::refused;  // No rank has any data.
  } else if (node_map_->sharing().always_exports() &&
             !std::ranges::all_of(descriptors, &CallDescriptor::expects_time_slicing)) {
    return describe_buffers(node_map_->sharing());
  }
  // The first vote shows where the other nodes' buffers lie. Until then, copies could be in vain.
  if (agreement_->memories_on_node().favour_stock()) return Status::again;
  return std::nullopt;
}

std::optional<Status> Operation::prepare_program() {
  // On another node, a buffer may have moved to memory that its peers cannot map.
  keeps_program_ = keeps_program_ && agreement_->capabilities() == agreed_;
  if (!keeps_program_) {
    if (!prepared_) prepared_.emplace();
    std::optional lowered = prepare({team_, *agreement_, *node_map_, config_, device_context_,
                                     *buffers_, reduction_, form_ == GPUCOLL_BLOCKING},
                                    *prepared_);
    if (!lowered) return std::nullopt;
    reason_ = std::move(lowered->reason);
    if (lowered->status == Status::stock && !reason_.empty())
      team_.process().warn_of_shortage(reason_);
    if (lowered->status != Status::ready) return lowered->status;
  }
  if (will_run() && device_context_ && vote_opens_buffers()) {
    // `attempt` holds the vote back until the input is final, and the output is free to write.
    Device& device = device_context_->device();
    const Stream on = default_stream_.goes_behind() ? Stream::ordered : Stream::unordered;
    if (packs_before_vote() && buffers_->input().pack(*device_context_, on)) {
      copies_ = device.mark(on);
    } else if (on == Stream::ordered) {
      copies_ = device.mark_default_stream();
    }
  }
  return Status::ready;
}

/// Zero-copy kernels without an entry barrier take a rank's vote as leave to touch its buffers. A
/// rank that launches the only kernel for all can order that kernel on its own stream instead.
bool Operation::vote_opens_buffers() const {
  const bool only_delegate =
      route().delegated() && node_map_->on_one_gpu() && node_map_->leaders()[0] == team_.index();
  return route().zero_copy() && !route().entry_barrier && !only_delegate;
}

bool Operation::packs_before_vote() const {
  return vote_opens_buffers() && (route().delegated() || buffers_->expose_input());
}

void Operation::consider_standby() {
  if (prepared_ && prepared_->suits_persistent_kernel && stream() == Stream::ordered)
    default_stream_.try_to_leave_stream();
}

void Operation::after_voting() {
  consider_standby();
  // A launch takes longer than one round of votes between nodes, and less long than several.
  if (team_.cluster().nodes() <= Doubling::kMaxInOneRound) launch_gated();
}

/// Launches a gated kernel while the votes cross the network.
void Operation::launch_gated() {
  if (!kernel_ && device_context_ && device_context_->queue().is_reserved_for(run_tag_) &&
      !route().speculative)
    launch(true);
}

void Operation::speculate() {
  if (has_kernel() && !kernel_) launch(false);
}

/// Asks for a veto if this call's tentative place in the run queue has held up another for long.
void Operation::make_way() {
  if (!team_.spans_nodes() || !device_context_ || !agreement_->is_first_attempt()) return;
  const RunQueue::Waiter waiter = device_context_->queue().waiter_for(run_tag_);
  if (waiter == RunQueue::Waiter::nobody) return;
  const auto now = std::chrono::steady_clock::now();
  if (!waiting_since_) waiting_since_ = now;
  if (now - *waiting_since_ <
      (waiter == RunQueue::Waiter::same_team ? kPatienceOfSameTeam : kPatienceOfOtherTeam))
    return;
  agreement_->request_veto();
  sequence_.cautious_calls = kCautiousCalls;
}

bool Operation::withdraw() {
  if (kernel_ && !kernel_->cancel(launch_options())) return false;
  kernel_.reset();
  if (device_context_) device_context_->queue().leave(run_tag_);
  return true;
}

bool Operation::accept(const Vote& result) {
  if (!result.passes() && !withdraw()) return false;
  if (kernel_) kernel_->confirm();
  team_.learn_from(result, reason_);
  return true;
}

}  // namespace gpucoll
