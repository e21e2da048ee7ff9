#include "tests/threads/fake_mpi.hpp"

#include <dlfcn.h>
#include <sys/shm.h>

#include <cstring>

#include "core/tuning/parameters.h"

namespace gpucoll::test {

struct FakeRequest {
  Request* request = nullptr;  ///< It is null in a request of the stock component's.
  std::optional<int> result{};
  gpucoll_args args{};
  size_t sum = 0;
};

namespace {

// Most services have no argument that names their caller.
thread_local Rank* this_rank = nullptr;
Job* this_job = nullptr;

// The addresses of these are the handles.
char int32_type;
char sum_op;
char in_place_marker;

}  // namespace

struct Services {
  static void print(const char* message) {
    const std::lock_guard lock(this_job->mutex_);
    this_job->printed_ += std::string(message) + '\n';
  }

  static void* address(void* /*comm*/, int rank, size_t* bytes) {
    const Bytes& address = this_job->ranks_[rank].address_;
    *bytes = address.size();
    return std::memcpy(std::malloc(*bytes), address.data(), *bytes);
  }

  static int start_sum(void* handle) {
    FakeRequest& request = *static_cast<FakeRequest*>(handle);
    const gpucoll_args& args = request.args;
    const gpucoll_side& send = args.send.buffer == &in_place_marker ? args.recv : args.send;
    const std::lock_guard lock(this_job->mutex_);
    Job::Sum& sum = this_job->sums_[request.sum = this_rank->stock_calls_++];
    sum.values.resize(send.count);
    for (size_t i = 0; i < send.count; ++i) sum.values[i] += static_cast<int32_t*>(send.buffer)[i];
    ++sum.arrivals;
    return 0;
  }

  static bool test_sum(void* handle, int* error) {
    const FakeRequest& request = *static_cast<FakeRequest*>(handle);
    const std::lock_guard lock(this_job->mutex_);
    const Job::Sum& sum = this_job->sums_[request.sum];
    if (sum.arrivals < Job::kRanks) return false;
    std::ranges::copy(sum.values, static_cast<int32_t*>(request.args.recv.buffer));
    *error = 0;
    return true;
  }

  static int stock(void* /*comm*/, const gpucoll_args* args, void** handle) {
    FakeRequest request{.args = *args};
    int error = args->form == GPUCOLL_PERSISTENT ? 0 : start_sum(&request);
    if (args->form != GPUCOLL_BLOCKING) {
      *handle = new FakeRequest(request);
      return error;
    }
    while (!test_sum(&request, &error)) progress();
    return error;
  }

  static void progress() {
    std::this_thread::yield();
    this_rank->delay();
    this_rank->engine_->poll();
  }

  static gpucoll_services make() {
    gpucoll_services all{};
    all.log = {print, [](const char*, const char* message) { print(message); }};
    all.type.layout = [](void*, gpucoll_layout* layout) {
      this_rank->delay();
      *layout = {4, 4, 0, 4, true};
    };
    all.type.element = [](void*) { return GPUCOLL_I32; };
    all.type.operation = [](void*) { return GPUCOLL_SUM; };
    all.type.user_function = [](void*) -> void* { return nullptr; };
    all.type.admits = [](void*, void*) { return true; };
    all.type.host_op = [](gpucoll_operator) -> void* { return nullptr; };
    all.comm.name = [](void*) { return ""; };
    all.comm.failure = [](void*, int*) -> const char* { return nullptr; };
    all.comm.info_epoch = [] { return 0U; };
    all.comm.member = [](void*, int rank) -> uint64_t { return rank; };
    all.comm.address = address;
    all.comm.stock = stock;
    all.request.create = [](void*, gpucoll_request* request, bool) -> void* {
      this_rank->delay();
      return new FakeRequest{reinterpret_cast<Request*>(request)};
    };
    all.request.complete = [](void* handle, int error) {
      static_cast<FakeRequest*>(handle)->result = error;
    };
    all.request.start = start_sum;
    all.request.test = test_sum;
    all.request.destroy = [](void* handle) { delete static_cast<FakeRequest*>(handle); };
    all.retain = all.release = [](void*) {};
    all.progress = progress;
    all.pml.is_usable = [] { return false; };
    all.in_place = &in_place_marker;
    all.proc_null = -1;
    all.usage_error = kUsageError;
    all.peer_error = kPeerError;
    all.other_error = kOtherError;
    return all;
  }
};

Rank::Rank(Job& job, int rank, uint64_t seed)
    : job_(job), info_{rank, Job::kRanks, rank, Job::kRanks, "host"}, random_(mix(seed, rank)) {
  for (int i = 0; const gpucoll_parameter* parameter = gpucoll_parameter_at(i); ++i)
    gpucoll_parameter_read(parameter, nullptr, &settings);
  settings.backend = GPUCOLL_BACKEND_GUARDED;
  // Without a file each rank would run hwloc, whose libudev races with itself on first use.
  static char topology[] = GPUCOLL_SOURCE "/topologies/nvswitch-8.json";
  settings.topology_file = topology;
}

void Rank::delay() {
  const uint64_t draw = random_() % 100;
  if (draw < 3) std::this_thread::sleep_for(std::chrono::microseconds(random_() % 500));
  if (draw >= 70) std::this_thread::yield();
}

void Rank::barrier() { job_.barrier_.arrive_and_wait(); }

void Rank::run(const std::function<void(Rank&)>& body) {
  static const gpucoll_services services = Services::make();
  this_rank = this;
  address_ = engine_.emplace(services, settings, info_).process().addresses().published();
  barrier();
  for (uint64_t id = 0; auto& comm : comms_)
    comm.reset(engine_->create_team({this, nullptr, rank(), Job::kRanks, 0, {1, ++id}}));
  body(*this);
  barrier();
  comms_ = {};
  engine_.reset();
}

gpucoll_args Rank::allreduce_args(gpucoll_form form, void* input, void* output, size_t count) {
  gpucoll_args args{};
  args.collective = coll_allreduce;
  args.form = form;
  args.send.buffer = input;
  args.recv.buffer = output;
  args.send.count = args.recv.count = count;
  args.send.type = args.recv.type = &int32_type;
  args.op = &sum_op;
  return args;
}

void* Rank::in_place() { return &in_place_marker; }

int Rank::call(const gpucoll_args& args, FakeRequest** request, int comm) try {
  return engine_->call(*comms_.at(comm), args, reinterpret_cast<void**>(request));
} catch (const Error& error) {
  return engine_->process().report(error);
}

void Rank::start(FakeRequest* request) {
  if (request->request == nullptr) return void(Services::start_sum(request));
  engine_->start(*request->request);
}

int Rank::wait(FakeRequest* request) {
  int error = 0;
  while (request->request != nullptr ? !request->result : !Services::test_sum(request, &error))
    Services::progress();
  return std::exchange(request->result, std::nullopt).value_or(error);
}

void Rank::free(FakeRequest* request) {
  if (request->request != nullptr) engine_->destroy(request->request);
  delete request;
}

Job::Job(uint64_t seed) {
  for (int rank = 0; rank < kRanks; ++rank) ranks_.emplace_back(*this, rank, seed);
}

std::string Job::run(const std::function<void(Rank&)>& body) {
  this_job = this;
  std::vector<std::jthread> threads;
  for (Rank& rank : ranks_) threads.emplace_back([&] { rank.run(body); });
  threads.clear();
  return printed_;
}

}  // namespace gpucoll::test

// ThreadSanitizer knows memory by its address, and each rank would attach its peers' control
// segments at addresses of its own. These two functions take the place of the C library's, and give
// each control segment one address, so that the sanitizer checks what ranks say to each other.
namespace {

std::mutex segments_mutex;
std::map<int, void*> control_segments;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* shmat(int id, const void* address, int flags) noexcept {
  static const auto real = reinterpret_cast<decltype(&shmat)>(dlsym(RTLD_NEXT, "shmat"));
  shmid_ds status{};
  if (shmctl(id, IPC_STAT, &status) != 0 || status.shm_segsz != sizeof(gpucoll::ShmSegment))
    return real(id, address, flags);
  const std::lock_guard lock(segments_mutex);
  void*& mapping = control_segments[id];
  return mapping = mapping != nullptr ? mapping : real(id, address, flags);
}

int shmdt(const void* address) noexcept {
  static const auto real = reinterpret_cast<decltype(&shmdt)>(dlsym(RTLD_NEXT, "shmdt"));
  const std::lock_guard lock(segments_mutex);
  const auto lies_there = [&](const auto& segment) { return segment.second == address; };
  return std::ranges::any_of(control_segments, lies_there) ? 0 : real(address);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
