#include "engine/process.hpp"

#include "engine/log.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cuda/cuda.hpp"

namespace gpucoll {
namespace {

std::unique_ptr<Backend> make_backend(const gpucoll_settings& settings, const gpucoll_job& job) {
  if (settings.backend == GPUCOLL_BACKEND_CUDA) return make_cuda_backend();
  const int devices = settings.cpu_devices > 0 ? settings.cpu_devices : job.ranks_on_node;
  return make_cpu_backend(settings.backend == GPUCOLL_BACKEND_GUARDED, job.rank_on_node % devices);
}

}  // namespace

Process::Process(const gpucoll_services& services, const gpucoll_settings& settings,
                 const gpucoll_job& job)
    : services(services),
      settings(settings),
      job(job),
      backend(make_backend(settings, job)),
      board(settings),
      exports_(backend ? std::make_unique<Exports>(*backend, board.own()) : nullptr) {}

void Process::count(const gpucoll_args& args, uint64_t bytes, const Route& route) {
  statistics.count(name_of(args.collective, args.form), route.name(), bytes, route.zero_copy());
}

void Process::count(const gpucoll_args& args, uint64_t bytes, bool staged) {
  statistics.count(name_of(args.collective, args.form), staged ? "staged" : "stock", bytes, false);
}

int Process::report(const std::exception& error) const {
  say("rank ", job.rank, ": ", error.what());
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr && ours->kind() == Error::Kind::usage ? services.usage_error
                                                               : services.other_error;
}

std::shared_ptr<Endpoint> Process::endpoint(const Allocation& home) {
  const uintptr_t context = home.context;
  if (const auto found = endpoints_.find(context); found != endpoints_.end()) {
    if (found->second->serves(home)) return found->second;
    found->second->retire();
    endpoints_.erase(found);
  }
  auto made =
      std::make_shared<Endpoint>(backend->open(context), board, settings, job.ranks_on_node);
  return endpoints_[context] = std::move(made);
}

void Process::tidy(std::vector<Storage>& garbage) {
  if (exports_) exports_->sweep();
  for (const auto& [context, endpoint] : endpoints_) {
    if (endpoint->device().alive()) {
      endpoint->tidy(garbage);
    } else {
      endpoint->retire();
    }
  }
}

}  // namespace gpucoll
