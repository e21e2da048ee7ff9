// The limits of a process, as docs/coverage.md states them.

#include <gtest/gtest.h>

#include "core/call/datatype.hpp"
#include "core/control/shm_control.hpp"

namespace gpucoll::test {
namespace {

/// `add` must succeed `limit` times, and then name the limit.
template <class Add>
void expect_limit(int limit, Add add) {
  for (int i = 0; i < limit; ++i) add(i);
  try {
    add(limit);
    ADD_FAILURE() << "there is no limit at " << limit;
  } catch (const Error& error) {
    EXPECT_TRUE(error.kind() == Error::Kind::usage || error.kind() == Error::Kind::argument);
    EXPECT_NE(std::string(error.what()).find(fmt::format("more than {} ", limit)),
              std::string::npos)
        << error.what();
  }
}

TEST(Limits, PendingCallsUntilOneEnds) {
  ShmControl control("node");
  const CallDescriptor* last = nullptr;
  expect_limit(4096, [&](int /*i*/) { last = &control.allocate_descriptor(); });
  control.retire(*last, 0);
  EXPECT_EQ(&control.allocate_descriptor(), last);
}

TEST(Limits, Contexts) {
  const ShmControl control("node");
  expect_limit(256, [&](int i) { EXPECT_EQ(control.add_peer_info({}, {}, {}), i); });
}

TEST(Limits, CommunicatorsPastTheLimitGoToStock) {
  ShmControl control("node");
  constexpr uint64_t kLimit = 1'048'576;
  const CallId unlisted{kLimit, 1, kBlockingSequence, 0};
  for (uint64_t key = 0; key < kLimit; ++key) {
    ASSERT_TRUE(key % 100'000 != 0 || !control.has_announced(unlisted));
    ASSERT_NE(control.renew_group(key), nullptr);
  }
  EXPECT_EQ(control.renew_group(kLimit), nullptr);
  EXPECT_TRUE(control.has_announced(unlisted));
  EXPECT_EQ(control.renew_group(7)->generation, 2U);
  EXPECT_TRUE(control.has_announced({7, 1, kBlockingSequence, 0}));
  EXPECT_FALSE(control.has_announced({7, 2, kBlockingSequence, 0}));
}

// Each block is longer than the last, so no two make a row. One is folded when the next comes.
TEST(Limits, TypesThatAreMadeAnewAreRecognizedUntilTheyAreTooMany) {
  gpucoll_type_services services{};
  services.note = [](void*) -> void* { return nullptr; };
  services.attach_note = [](void*, void*) { return false; };
  services.description = [](void* type, size_t* bytes) -> const void* {
    *bytes = sizeof(int);
    return type;
  };
  services.walk = [](void* type, bool (*visit)(void*, int64_t, uint64_t), void* context) {
    visit(context, *static_cast<int*>(type), 4);
  };
  const auto flatten = [&](int offset) { return Datatype::of(services, &offset); };
  const std::shared_ptr first = flatten(8);
  EXPECT_EQ(flatten(16)->runs()[0].offset, 16);
  EXPECT_EQ(flatten(8), first);
  for (int offset = 100; offset < 20'000; ++offset) flatten(offset);
  EXPECT_EQ(first.use_count(), 1);
  Datatype::forget_all();
}

TEST(Limits, RowsOfADatatype) {
  Datatype datatype(100);
  datatype.append(0, 1);
  expect_limit(100, [&](int64_t i) { datatype.append(1000 * (i + 1), i + 2); });
}

}  // namespace
}  // namespace gpucoll::test
