#include "engine/flight.hpp"

#include "engine/hash.hpp"
#include "engine/log.hpp"

namespace gpucoll {
namespace {

/// Long enough that ranks which are a little late cost no second launch, and short enough not to
/// hold up cudaFree or a kernel's first launch noticeably.
constexpr uint32_t kPatienceNs = 2'000'000;
/// For a nonblocking call's launch that the application's next kernel would have to wait for.
constexpr uint32_t kOrderedPatienceNs = 30'000;
/// Where kernels take turns, the peer cannot come until this one has gone.
constexpr uint32_t kTimeSlicedPatienceNs = 5'000;

}  // namespace

Flight::Flight(Process& process, Team& team, const Call& call, std::shared_ptr<Endpoint> endpoint,
               Buffer input, Buffer output)
    : process_(process),
      team_(team),
      endpoint_(std::move(endpoint)),
      signature_(call.signature()),
      pattern_(call.pattern()),
      form_(call.args().form),
      overwrites_input_(call.in_place() && pattern_ == Pattern::exchange),
      input_(std::move(input)),
      output_(std::move(output)) {
  // In place, a rank's result lands on parts of its input that are not its own.
  const bool displaced = call.in_place() && pattern_ == Pattern::reduce_scatter && team.rank() > 0;
  for (Buffer* buffer : {&input_, &output_}) {
    if (buffer->usable() && !(displaced && buffer == &output_)) continue;
    buffer->use_copy(process, *endpoint_,
                     buffer->touches_host() ? Pool::Kind::pinned : Pool::Kind::device);
  }
}

Flight::~Flight() {
  if (phase_ != Phase::done) finish_kernel(Post::Outcome::failed);
}

void Flight::post(const Agreement::Turn& turn, bool may_be_ordered) {
  tag_ = mix(team_.key() + turn.lane, turn.number);
  Post& post = agreement_.emplace(process_.board, team_, tag_, turn).own();
  post.signature = signature_;
  post.card = endpoint_ ? endpoint_->card_index() : Post::kIdle;
  post.sharers = endpoint_ ? endpoint_->sharers() : 1;
  post.ordered = may_be_ordered;
  post.fallback = team_.fallback;
  post.expects_time_slicing = team_.was_time_sliced();
  describe_buffers(post.expects_time_slicing);
  agreement_->publish();
  phase_ = Phase::gather;
}

void Flight::repost() {
  tag_ = mix(tag_, 0);
  agreement_.emplace(process_.board, team_, tag_, std::nullopt).publish();
  phase_ = Phase::gather;
}

/// Where kernels take turns, only mapped buffers are quick. So there a rank offers a copy if it
/// cannot offer its own memory.
void Flight::describe_buffers(bool time_sliced) {
  const bool wanted = team_.size() > 1 && team_.fallback < Verdict::no_zero_copy &&
                      (time_sliced || worth_mapping(std::max(input_.largest_block_bytes(),
                                                             output_.largest_block_bytes()),
                                                    team_.size()));
  const auto describe = [&](Buffer& buffer, std::span<Block> blocks) {
    const auto may_offer = [&] {
      const bool safe = buffer.is_copy() || !overwrites_input_ || &buffer == &output_;
      return buffer.shareable() && safe &&
             (process_.settings.zero_copy || (buffer.is_copy() && time_sliced));
    };
    if (wanted && time_sliced && !may_offer() && !buffer.touches_host() && endpoint_) {
      buffer.use_copy(process_, *endpoint_, Pool::Kind::device);
    }
    Offer offer = buffer.describe(blocks);
    if (!wanted || !may_offer() || !buffer.home().on_device()) return offer;
    const bool urgent = time_sliced || form_ == GPUCOLL_PERSISTENT;
    if (const auto index = process_.exports().offer(endpoint_->device(), buffer.home(), urgent)) {
      offer.allocation = buffer.home().id;
      offer.export_index = *index;
    }
    return offer;
  };
  Post& post = agreement_->own();
  post.input = describe(input_, post.blocks);
  post.output = describe(output_, std::span(post.blocks).subspan(post.input.blocks));
  post.packed = input_.is_copy();
}

Flight::Decision Flight::agree() {
  if (phase_ == Phase::gather) {
    if (!agreement_->gather()) return Decision::pending;
    if (const Decision decision = read_posts(); decision != Decision::pending) return decision;
  }
  for (;;) {
    if (phase_ == Phase::prepare) prepare();
    if (phase_ == Phase::vote) vote();
    const std::optional tally = phase_ == Phase::tally ? agreement_->tally() : std::nullopt;
    if (!tally) return Decision::pending;
    if (const Decision decision = conclude(*tally); decision != Decision::pending) return decision;
  }
}

Flight::Decision Flight::read_posts() {
  phase_ = Phase::prepare;
  if (prepared_) return Decision::pending;
  if (!agreement_->all_posted()) return Decision::stock;

  const std::span posts = agreement_->posts();
  bool all_expected_time_slicing = true;
  for (int rank = 0; rank < team_.size(); ++rank) {
    if (posts[rank]->signature != posts[0]->signature) {
      throw Error(Error::Kind::usage, "the ranks' calls do not match: rank 0 called ",
                  posts[0]->signature.describe(), ", and rank ", rank, " called ",
                  posts[rank]->signature.describe());
    }
    fallback_ = std::max(fallback_, posts[rank]->fallback);
    all_expected_time_slicing = all_expected_time_slicing && posts[rank]->expects_time_slicing;
  }
  roster_ = team_.roster(posts);
  if (fallback_ >= Verdict::no_kernels || roster_->leaders().empty()) return Decision::stock;

  if (roster_->time_sliced() && !all_expected_time_slicing) {
    // Every rank comes here, so none reads the offers before the next attempt.
    verdict_ = Verdict::again;
    phase_ = Phase::vote;
    try {
      describe_buffers(true);
    } catch (const Error&) {
      verdict_ = Verdict::stock;
    }
  }
  return Decision::pending;
}

void Flight::prepare() {
  if (!prepared_) {
    verdict_ = Preparation({process_, team_, *roster_, agreement_->posts(), pattern_, fallback_,
                            endpoint_.get(), input_, output_, exposes_input()},
                           executable_)
                   .prepare(reason_);
  }
  phase_ = Phase::vote;
  const bool will_run = prepared_ || form_ != GPUCOLL_PERSISTENT;
  if (verdict_ == Verdict::ready && will_run && opens_by_vote() && endpoint_) open_buffers();
}

/// With no greeting, a rank's vote tells its peers that they may touch its buffers.
void Flight::open_buffers() {
  Device& device = endpoint_->device();
  const Stream stream = ordered ? Stream::ordered : Stream::free;
  if (packs_before_vote() && input_.pack(*endpoint_, stream)) {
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
  return route().delegated || (opens_by_vote() && exposes_input());
}

bool Flight::marker_passed() {
  if (marker_ && marker_->passed()) marker_.reset();
  return !marker_;
}

void Flight::vote() {
  if (!marker_passed()) return;
  const bool queues = verdict_ == Verdict::ready && executable_.has_work();
  agreement_->vote(verdict_, queues ? endpoint_->queue().propose(tag_) : 0);
  phase_ = Phase::tally;
}

Flight::Decision Flight::conclude(const Agreement::Tally& tally) {
  if (tally.verdict != Verdict::ready) {
    if (endpoint_) endpoint_->queue().leave(tag_);
    if (tally.verdict > Verdict::again && tally.verdict < Verdict::stock) {
      fallback_ = tally.verdict;
      team_.fallback = std::max(team_.fallback, fallback_);
      warn_of(tally);
    }
    phase_ = Phase::prepare;
    return tally.verdict >= Verdict::no_kernels ? Decision::stock : Decision::pending;
  }

  if (process_.settings.verbose > 0 && team_.rank() == 0 && !prepared_) {
    say(signature_.describe(), " on ", team_.size(), " ranks: ", route().describe());
  }
  if (!std::exchange(prepared_, true) && form_ == GPUCOLL_PERSISTENT) {
    finish_kernel(Post::Outcome::finished);
    agreement_.reset();
    phase_ = Phase::done;
    return Decision::kernels;
  }
  if (executable_.has_work()) endpoint_->queue().settle(tag_, tally.time);
  phase_ = Phase::queued;
  return Decision::kernels;
}

void Flight::warn_of(const Agreement::Tally& tally) {
  const bool news = tally.verdict > process_.warned_of;
  process_.warned_of = std::max(process_.warned_of, tally.verdict);
  if (tally.rank != team_.rank() || (!news && process_.settings.verbose == 0)) return;
  const int rank = process_.job.rank;
  if (tally.verdict == Verdict::no_zero_copy) {
    say("rank ", rank, " cannot map a peer's buffer (", reason_, "). Zero-copy is off.");
  } else if (tally.verdict == Verdict::no_peer_memory) {
    say("rank ", rank, " cannot share GPU memory with a peer (", reason_,
        "). Kernels will use pinned host memory, which is slower. Let every rank see all GPUs.");
  } else {
    say("rank ", rank, " cannot share pinned memory with a peer (", reason_,
        "). Collectives will be staged through the host, which is much slower.");
  }
}

Stream Flight::stream() const {
  return ordered && !opens_by_vote() ? Stream::ordered : Stream::free;
}

bool Flight::run() {
  if (phase_ == Phase::queued) {
    if (executable_.has_work()) {
      if (!endpoint_->queue().is_next(tag_)) return false;
      launch(false);
    } else if (!executable_.targets.empty()) {
      input_.pack_to(executable_.targets, *endpoint_, stream());
      marker_ = endpoint_->device().mark(stream());
    }
    if (!route().zero_copy()) agreement_.reset();
    phase_ = Phase::executing;
  }
  if (phase_ == Phase::executing) {
    const Device::Outcome outcome =
        executable_.has_work() ? endpoint_->device().poll() : Device::Outcome::finished;
    if (outcome == Device::Outcome::yielded) launch(true);
    if (outcome != Device::Outcome::finished || !marker_passed()) return false;
    finish_kernel(Post::Outcome::finished);
    phase_ = Phase::await_visitors;
  }
  if (phase_ == Phase::await_visitors) {
    if (!visitors_finished()) return false;
    agreement_.reset();
    if (endpoint_ && output_.unpack(*endpoint_, stream())) {
      marker_ = endpoint_->device().mark(stream());
    }
    phase_ = Phase::unpack;
  }
  if (!marker_passed()) return false;
  phase_ = Phase::done;
  return true;
}

void Flight::launch(bool resume) {
  Device& device = endpoint_->device();
  if (!resume) {
    if (!packs_before_vote()) input_.pack(*endpoint_, stream());
    if (pattern_ == Pattern::accumulate) output_.pack(*endpoint_, stream());
    if (executable_.spill) {
      device.upload(executable_.spill.get(), std::as_bytes(std::span(executable_.spilled_body)),
                    stream());
    }
  }
  const bool in_the_way = form_ != GPUCOLL_BLOCKING && stream() == Stream::ordered;
  executable_.program.patience_ns = roster_->time_sliced() ? kTimeSlicedPatienceNs
                                    : in_the_way           ? kOrderedPatienceNs
                                                           : kPatienceNs;
  executable_.program.resume = resume;
  device.launch(executable_.program, stream());
}

void Flight::finish_kernel(Post::Outcome outcome) {
  if (endpoint_) endpoint_->queue().leave(tag_);
  // Pairs with `visitors_finished`, and passes on what `Device::poll` acquired.
  if (agreement_) agreement_->own().outcome.store(outcome, std::memory_order_release);
}

bool Flight::visitors_finished() {
  return std::ranges::all_of(executable_.visitors, [&](int visitor) {
    const Post::Outcome outcome =
        agreement_->posts()[visitor]->outcome.load(std::memory_order_acquire);
    if (outcome == Post::Outcome::failed) {
      throw Error(Error::Kind::device, "the kernel of rank ", visitor, " failed");
    }
    return outcome == Post::Outcome::finished;
  });
}

}  // namespace gpucoll
