#include "transports/nvls/self_test.hpp"

#include <algorithm>
#include <bit>

#include "kernels/reduce/reduce.hpp"
#include "util/error.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// Returns small integers, some of them negative, whose sum is exact in any order.
template <class T>
Pack sample(int member, int kinds = 23) {
  T elements[sizeof(Pack) / sizeof(T)];
  for (int i = 0; i < std::ssize(elements); ++i) {
    const int value = (7 * member + 3 * i) % kinds - kinds / 4;
    elements[i] = static_cast<T>(value);
  }
  return std::bit_cast<Pack>(elements);
}

Pack sample(Reducer reducer, int member) {
  switch (reducer.element) {
    case GPUCOLL_F16: return sample<Half>(member);
    case GPUCOLL_BF16: return sample<Bfloat>(member, 5);
    case GPUCOLL_F32: return sample<float>(member);
    case GPUCOLL_F64: return sample<double>(member);
    case GPUCOLL_I32:
    case GPUCOLL_U32: return sample<int32_t>(member);
    default: return sample<int64_t>(member);
  }
}

Pack signature(int member) { return {mix(1, member), mix(2, member)}; }
uint32_t offset_of(size_t pack) { return pack * sizeof(Pack); }

}  // namespace

NvlsSelfTest::NvlsSelfTest(Device& device, NvlsHandle nvls_buffer, int index, int members)
    : device_(device), nvls_buffer_(nvls_buffer), index_(index), members_(members) {
  for (uint8_t element = 0; element < GPUCOLL_NO_ELEMENT; ++element) {
    for (uint8_t op = 0; op < GPUCOLL_NO_OPERATOR; ++op) {
      if (in_switch({element, op}) == Reducer{element, op}) reducers_.push_back({element, op});
    }
  }
}

void NvlsSelfTest::fill() {
  std::vector<Probe> probes;
  for (const Reducer reducer : reducers_) {
    probes.push_back(
        {sample(reducer, index_), offset_of(probes.size()), Probe::Access::store_own, {}});
  }
  // The multicasts' targets are zeroed, since they may still hold an earlier test's answers.
  for (int member = 0; member < members_; ++member) {
    probes.push_back({{}, offset_of(probes.size()), Probe::Access::store_own, {}});
  }
  run(probes, {}, "");
}

void NvlsSelfTest::reduce_and_multicast() {
  std::vector<Probe> probes;
  std::vector<Pack> answers;
  for (const Reducer reducer : reducers_) {
    probes.push_back({{}, offset_of(probes.size()), Probe::Access::load_reduced, reducer});
    Pack& answer = answers.emplace_back(sample(reducer, 0));
    for (int member = 1; member < members_; ++member) {
      answer = reduce(reducer, answer, sample(reducer, member));
    }
  }
  probes.push_back(
      {signature(index_), offset_of(probes.size() + index_), Probe::Access::store_to_all, {}});
  run(probes, answers, "a reduction in the switch");
}

void NvlsSelfTest::check_multicasts() {
  std::vector<Probe> probes;
  std::vector<Pack> answers;
  for (int member = 0; member < members_; ++member) {
    probes.push_back({{}, offset_of(reducers_.size() + member), Probe::Access::load_own, {}});
    answers.push_back(signature(member));
  }
  run(probes, answers, "a multicast");
}

void NvlsSelfTest::run(const std::vector<Probe>& probes, const std::vector<Pack>& answers,
                       const char* what) {
  const Storage memory = device_.allocate_pinned(probes.size() * sizeof(Probe));
  auto* pinned = reinterpret_cast<Probe*>(memory.get());
  std::ranges::copy(probes, pinned);
  device_.probe({nvls_buffer_, pinned, static_cast<uint32_t>(probes.size())});
  for (size_t i = 0; i < answers.size(); ++i) {
    if (pinned[i].pack.low != answers[i].low || pinned[i].pack.high != answers[i].high) {
      throw Error(Error::Kind::device, "in the self-test, {} gave a wrong result", what);
    }
  }
}

}  // namespace gpucoll
