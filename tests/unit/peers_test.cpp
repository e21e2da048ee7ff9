// What comes from other processes is checked before it is used.

#include <gtest/gtest.h>

#include "backends/cpu/cpu.hpp"
#include "core/agree/watchdog.hpp"
#include "core/context/mappings.hpp"
#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll::test {
namespace {

TEST(Peers, AnOfferMustLieWithinItsAllocation) {
  const ShmControl control("node");
  const std::unique_ptr backend = make_cpu_backend(true, 0);
  const std::unique_ptr device = backend->open(0);
  const Storage memory = device->allocate(1000);
  const Allocation home = backend->locate(memory.get());
  const uint32_t index =
      *Exports(*backend, control.own()).offer(*device, home, Exports::Claim::at_once);
  Imports imports(*device);
  const auto open = [&](uint64_t id, uint64_t offset, Block block) {
    return imports.open(control.own(), {id, offset, index, 1}, {&block, 1});
  };
  EXPECT_NE(open(home.id, 100, {400, 500, 0}), nullptr);
  EXPECT_THROW(open(home.id, 100, {400, 501, 0}), Error);
  EXPECT_THROW(open(home.id, 1001, {0, 1, 0}), Error);
  EXPECT_THROW(open(home.id, 100, {UINT64_MAX - 99, 8, 0}), Error);
  EXPECT_THROW(open(home.id + 1, 0, {0, 8, 0}), Error);
}

TEST(Peers, APostMustHoldItsBlocksAndNameRanksThatThereAre) {
  ShmControl control("node");
  CallDescriptor& descriptor = control.draft();
  descriptor.input.blocks = descriptor.output.blocks = CallDescriptor::kMaxBlocks;
  EXPECT_TRUE(descriptor.is_sound(2));
  for (const int peer : {-1, 2}) {
    descriptor.blocks[2 * CallDescriptor::kMaxBlocks - 1].peer = peer;
    EXPECT_FALSE(descriptor.is_sound(2));
  }
  descriptor.input.blocks = UINT32_MAX;
  EXPECT_FALSE(descriptor.is_sound(3));
}

/// The least of many batches, so that a busy machine does not count.
template <class Work>
double nanoseconds_of(Work work) {
  constexpr int kRuns = 100;
  auto minimum = std::chrono::steady_clock::duration::max();
  for (int batch = 0; batch < 2000; ++batch) {
    const auto begun = std::chrono::steady_clock::now();
    for (int run = 0; run < kRuns; ++run) work();
    minimum = std::min(minimum, std::chrono::steady_clock::now() - begun);
  }
  return std::chrono::duration<double, std::nano>(minimum).count() / kRuns;
}

// All that one rank checks in a zero-copy Allreduce of eight, and its lookups of the mappings.
TEST(Peers, TheChecksOfACallTakeUnderHalfAMicrosecond) {
  if (std::getenv("GPUCOLL_QUIET_MACHINE") == nullptr)
    GTEST_SKIP() << "GPUCOLL_QUIET_MACHINE is not set";
  constexpr int kRanks = 8;
  ShmControl control("node");
  const std::unique_ptr backend = make_cpu_backend(true, 0);
  const std::unique_ptr device = backend->open(0);
  const Storage memory = device->allocate(1024);
  const Allocation home = backend->locate(memory.get());
  const uint32_t index =
      *Exports(*backend, control.own()).offer(*device, home, Exports::Claim::at_once);
  Imports imports(*device);

  gpucoll_services services{};
  services.type.layout = [](void*, gpucoll_layout* layout) { *layout = {4, 4, 0, 4, true}; };
  services.type.element = [](void*) { return GPUCOLL_F32; };
  services.type.operation = [](void*) { return GPUCOLL_SUM; };
  const OpRegistry op_registry(services.type);
  const Shape shape{
      .comm = {nullptr, nullptr, 0, kRanks, 0, {}}, .sources = {}, .destinations = {}};
  gpucoll_args args{};
  args.collective = coll_allreduce;
  args.send.buffer = args.recv.buffer = args.send.type = args.recv.type = args.op = memory.get();
  args.send.count = args.recv.count = 256;
  const Call call(services, op_registry, backend.get(), shape, args);
  std::array<CallDescriptor*, kRanks> descriptors{};
  for (CallDescriptor*& descriptor : descriptors) {
    descriptor = &control.draft();
    descriptor->signature = call.signature();
    descriptor->input = descriptor->output = {home.id, 0, index, 1};
    descriptor->blocks[0] = descriptor->blocks[1] = {0, 1024, 0};
  }

  int faults = 0;
  const double nanoseconds = nanoseconds_of([&] {
    const Signature own = call.signature();
    Watchdog watch;
    for (const CallDescriptor* descriptor : descriptors) {
      faults +=
          descriptor->is_sound(kRanks) && descriptor->signature == own && !watch.due() ? 0 : 1;
      imports.open(control.own(), descriptor->input, descriptor->buffers().input);
      imports.open(control.own(), descriptor->output, descriptor->buffers().output);
      for (const uint64_t tag : {1, 2})
        faults += ShmControl::find_error_record(control.own(), tag) ? 1 : 0;
    }
  });
  std::cout << "# the checks take " << nanoseconds << " ns\n";
  EXPECT_EQ(faults, 0);
  EXPECT_LT(nanoseconds, 500);
}

TEST(Peers, CountsOnAPageAreNotReadPastTheirArrays) {
  const ShmControl control("node");
  ShmSegment& shm = control.own();
  shm.descriptor_count = shm.group_count = shm.error_record_count = UINT32_MAX;
  EXPECT_EQ(ShmControl::find_descriptor(shm, 1), nullptr);
  EXPECT_EQ(ShmControl::find_group(shm, 1), nullptr);
  EXPECT_EQ(ShmControl::find_error_record(shm, 1), nullptr);
}

TEST(Peers, APageMustBeOfTheRightSizeAndProcess) {
  ShmControl control("node");
  const ShmControl other("node");
  ShmAddress address = other.address();
  ++address.nonce;
  EXPECT_THROW(control.attach(address), Error);
  const Segment small = Segment::create(4096);
  address.segment = small.id;
  EXPECT_THROW(control.attach(address), Error);
  EXPECT_EQ(control.attach(other.address()).nonce, other.address().nonce);
}

TEST(Peers, AMessageNeedsItsReceiversIdAndItsFullLength) {
  const auto make = [] { return make_worker(Worker::Role::control, {"lo"}); };
  const std::unique_ptr stranger = make();
  if (!stranger) GTEST_SKIP() << "a build without UCX";
  constexpr uint64_t kId = 7;
  Network network(make(), kId, "rank 0");
  stranger->connect(kId, network.control().address());
  const auto deliver = [&](Bytes message) {
    const uint64_t before = network.traffic().receives;
    stranger->send_message(kId, std::move(message));
    for (; network.traffic().receives == before; stranger->progress())
      EXPECT_TRUE(network.take_messages().empty());
  };
  deliver({});
  deliver(Writer().value(kId + 1).value(kId).value(0).field({}).field({}).bytes);
  EXPECT_EQ(network.connected_peers(), 0);
  EXPECT_THROW(deliver(Writer().value(kId).value(kId).value(0).value(SIZE_MAX).bytes), Error);
}

}  // namespace
}  // namespace gpucoll::test
