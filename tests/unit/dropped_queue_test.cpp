// Tests a chunk queue that is destroyed while UCX is still using its slots.

#include <gtest/gtest.h>

#include "backends/cpu/machine.hpp"
#include "kernels/protocol/ll.hpp"
#include "transports/ucx/chunk_queue.hpp"
#include "util/hash.hpp"

namespace gpucoll::test {
namespace {

class DroppedQueue : public testing::TestWithParam<Protocol> {
 protected:
  static constexpr uint64_t kPeer = 7;
  static constexpr Pack kPayload{0x0123'4567'89ab'cdef, 0x0fed'cba9'8765'4321};

  void SetUp() override {
    if (!sender) GTEST_SKIP() << "a build without UCX";
    program.protocol = GetParam();
    program.rounds = program.channels = program.width = 1;
    program.chunk_bytes = sizeof(Pack);
    program.slot_bytes = kLlSlotBytes;
    const uint64_t bytes = 2 * fifo_bytes(1, kLlSlotBytes);
    op.program = &program;
    op.arena = Storage(new std::byte[bytes], [=](std::byte* slots) {
      explicit_bzero(slots, bytes);
      delete[] slots;
    });
    op.addresses_of = [this](uint64_t) { return std::span(&receiver->address(), 1); };
    flow = {lay_out_link(ends.data(), op.arena.get(), 1, kLlSlotBytes),
            {{kPeer, {sizeof(Pack), 0, 0, 0, 0, 0, 0}}}};
  }

  ChunkQueue make_queue(bool sends) {
    return {op, flow.link, sends, 0, ChunkOrder::of_channels(program, flow.sends)[0]};
  }

  static std::unique_ptr<Worker> make() { return make_worker(Worker::Role::data_over_tcp, {"lo"}); }

  const std::unique_ptr<Worker> sender = make();
  const std::unique_ptr<Worker> receiver = make();
  Program program{};
  std::array<ChannelEnd, 2> ends{};
  ProxyOp op;
  Flow flow{};
};

// The connection is not made until both workers progress, so the send has to wait.
TEST_P(DroppedQueue, StillSendsWhatWasInItsSlot) {
  {
    ChunkQueue queue = make_queue(true);
    CpuMachine machine(0, 1);
    std::byte* slot = flow.link.outbound + kLlSlotBytes;
    GetParam() == Protocol::ll ? LlFormat::send(machine, slot, 0, 1, {kPayload})
                               : CpuMachine::store(slot, kPayload);
    flow.link.remote->published = 1;
    queue.begin_chunks(*sender);
    ASSERT_EQ(queue.complete_chunks(*sender), nullptr);
    ASSERT_FALSE(queue.done());
  }
  op.arena.reset();

  Pack arrived{};
  const Worker::Request request =
      receiver->receive(mix(op.tag, op.own_id), {reinterpret_cast<std::byte*>(&arrived), sizeof(Pack), false});
  for (; receiver->pending(request); receiver->progress()) sender->progress();
  EXPECT_EQ(arrived.low, kPayload.low);
  EXPECT_EQ(arrived.high, kPayload.high);
}

TEST_P(DroppedQueue, KeepsNoMemoryForAReceiveThatIsCancelled) {
  make_queue(false).begin_chunks(*receiver);
  EXPECT_EQ(receiver->traffic().receives, 1U);
  EXPECT_EQ(op.arena.use_count(), 1);
}

INSTANTIATE_TEST_SUITE_P(Each, DroppedQueue, testing::Values(Protocol::simple, Protocol::ll));

}  // namespace
}  // namespace gpucoll::test
