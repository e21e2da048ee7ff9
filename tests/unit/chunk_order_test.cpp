// Compares the proxy's order of chunks with the loops that the kernels run.

#include <gtest/gtest.h>

#include <random>

#include "transports/ucx/flow.hpp"

namespace gpucoll::test {
namespace {

using PeersAndBytes = std::vector<std::pair<uint64_t, uint64_t>>;

PeersAndBytes as_the_kernel_goes(const Program& program, std::span<const Leg> legs,
                                 uint32_t channel) {
  const uint32_t together = program.kernel == KernelKind::sendrecv ? program.rounds
                            : program.paired                       ? 2
                                                                   : 1;
  PeersAndBytes chunks;
  for (uint32_t first = 0; first < program.rounds; first += together) {
    for (const Leg& leg : legs) {
      for (uint32_t iteration = first; iteration < first + together; ++iteration) {
        const uint64_t offset = chunk_offset(program, leg.step, channel, iteration);
        if (offset >= leg.step.bytes) continue;
        chunks.emplace_back(leg.peer,
                            std::min<uint64_t>(leg.step.bytes - offset, program.chunk_bytes));
      }
    }
  }
  return chunks;
}

TEST(ChunkOrder, IsThatOfTheKernel) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  for (int trial = 0; trial < 300; ++trial) {
    Program program{};
    program.kernel = trial % 3 == 0 ? KernelKind::sendrecv : KernelKind::executor;
    program.paired = trial % 3 == 1;
    program.channels = 1 + random() % 6;
    program.width = 1 + random() % program.channels;
    program.chunk_bytes = 100;
    program.rounds = 30;
    std::vector<Leg> legs(random() % 12);
    for (uint64_t peer = 0; Leg & leg : legs) {
      leg.peer = ++peer;
      leg.step.bytes = random() % 2000;
      leg.step.lag = random() % 5;
      leg.step.shift = random() % program.channels;
    }
    for (uint32_t channel = 0; ChunkOrder & order : ChunkOrder::of_channels(program, legs)) {
      PeersAndBytes chunks;
      while (const std::optional next = order.next()) chunks.emplace_back(next->peer, next->bytes);
      ASSERT_EQ(chunks, as_the_kernel_goes(program, legs, channel++)) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace gpucoll::test
