// Large counts, which only Open MPI 6 passes.

#include <gtest/gtest.h>

#include "core/mpi/kept_args.hpp"

namespace gpucoll::test {
namespace {

TEST(Call, ReadsAndKeepsLargeCounts) {
  constexpr size_t kLarge = size_t{5} << 32;
  gpucoll_services services{};
  services.type.layout = [](void*, gpucoll_layout* layout) { *layout = {4, 4, 0, 4, true}; };
  services.retain = services.release = [](void*) {};
  const OpRegistry op_registry(services.type);
  const Shape shape{.comm = {nullptr, nullptr, 0, 2, 0, {}}, .sources = {}, .destinations = {}};
  int anything = 0;
  std::array<size_t, 2> counts = {3, kLarge};
  std::array<ptrdiff_t, 2> displacements = {kLarge, 0};
  gpucoll_args args{};
  args.collective = coll_allgatherv;
  args.send.buffer = args.recv.buffer = args.send.type = args.recv.type = &anything;
  args.send.count = 3;
  args.recv.wide_counts = counts.data();
  args.recv.wide_displacements = displacements.data();

  const KeptArgs kept(services, nullptr, Call(services, op_registry, nullptr, shape, args));
  counts.fill(0);
  displacements.fill(0);
  const std::vector pieces = Call(services, op_registry, nullptr, shape, kept.get()).outputs();
  ASSERT_EQ(pieces.size(), 2);
  EXPECT_EQ(pieces[0].origin - pieces[1].origin, 4 * kLarge);
  EXPECT_EQ(pieces[1].bytes(), 4 * kLarge);
}

}  // namespace
}  // namespace gpucoll::test
