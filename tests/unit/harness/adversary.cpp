#include "tests/unit/harness/adversary.hpp"

namespace gpucoll::test {

void Adversary::spawn(std::function<void()> body) {
  Coroutine& coroutine = *coroutines_.emplace_back(std::make_unique<Coroutine>());
  coroutine.body = std::move(body);
  coroutine.skip_percent = draw_.among({0, 0, 50, 95});
  getcontext(&coroutine.context);
  coroutine.context.uc_stack = {coroutine.stack.get(), 0, Coroutine::kStackBytes};
  coroutine.context.uc_link = &scheduler_;
  makecontext(&coroutine.context, enter, 0);
}

void Adversary::enter() {
  running_->body();
  running_->ended = true;
}

bool Adversary::run(uint64_t max_switches) {
  for (; max_switches > 0 && !coroutines_.empty(); --max_switches) {
    const auto index = static_cast<ptrdiff_t>(draw_.bits() % coroutines_.size());
    running_ = coroutines_[index].get();
    if (draw_.percent(running_->skip_percent)) continue;
    until_pause_ = draw_.scaled(4096);
    swapcontext(&scheduler_, &running_->context);
    if (running_->ended) coroutines_.erase(coroutines_.begin() + index);
  }
  return coroutines_.empty();
}

void Adversary::pause() { swapcontext(&running_->context, &scheduler_); }

}  // namespace gpucoll::test
