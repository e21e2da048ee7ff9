// What the tests of arithmetic share: the floating-point formats, and the ways to make a call.
#pragma once

#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/mpi/stream_fixture.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {

/// A float format, implemented from its definition and independently of gpucoll's code.
struct Format {
  MPI_Datatype type;
  int bytes;
  int mantissa_bits;

  [[nodiscard]] uint64_t sign() const { return uint64_t{1} << (8 * bytes - 1); }
  /// E4M3 has no infinity, and only its last code is NaN.
  [[nodiscard]] bool has_infinity() const { return mantissa_bits != 3; }
  /// The code of the largest finite number.
  [[nodiscard]] uint64_t largest() const {
    return sign() - 1 - (has_infinity() ? uint64_t{1} << mantissa_bits : 1);
  }

  /// An array of the codes that `code_at(index)` gives.
  template <class CodeAt>
  [[nodiscard]] std::vector<uint8_t> lay_out(size_t count, CodeAt code_at) const {
    std::vector<uint8_t> elements(count * bytes);
    for (size_t i = 0; i < count; ++i) {
      const uint64_t code = code_at(i);
      std::memcpy(&elements[i * bytes], &code, bytes);
    }
    return elements;
  }

  [[nodiscard]] int bias() const { return (1 << (8 * bytes - 2 - mantissa_bits)) - 1; }

  [[nodiscard]] double decode(const uint8_t* element) const {
    uint32_t bits = 0;
    std::memcpy(&bits, element, bytes);
    const uint32_t sign = 1U << (8 * bytes - 1);
    const auto exponent = static_cast<int>(bits % sign >> mantissa_bits);
    const double mantissa =
        std::ldexp(bits % (1U << mantissa_bits), -mantissa_bits) + (exponent > 0 ? 1 : 0);
    return std::ldexp(bits >= sign ? -mantissa : mantissa, std::max(exponent, 1) - bias());
  }

  /// Random values of both signs, with magnitudes from 0.25 to 4.
  [[nodiscard]] std::vector<uint8_t> draw(int rank, size_t count) const {
    Draw draw({static_cast<uint64_t>(rank)});
    std::vector<uint8_t> elements(count * bytes);
    for (size_t i = 0; i < count; ++i) {
      const uint64_t random = draw.bits();
      const uint64_t bits = ((bias() - 2) << mantissa_bits) + random % (4 << mantissa_bits) +
                            (random >> 63 << (8 * bytes - 1));
      std::memcpy(&elements[i * bytes], &bits, bytes);
    }
    return elements;
  }

  /// The largest error that rounding `value` once can cause.
  [[nodiscard]] double half_unit(double value) const {
    return std::ldexp(
        1.0001, std::max(value == 0 ? INT_MIN : std::ilogb(value), 1 - bias()) - mantissa_bits - 1);
  }
};

inline std::vector<Format> short_formats() {
  return {{gpucoll_float16(), 2, 10},
          {gpucoll_bfloat16(), 2, 7},
          {gpucoll_float8_e4m3(), 1, 3},
          {gpucoll_float8_e5m2(), 1, 2}};
}

inline std::vector<Format> all_formats() {
  std::vector formats = short_formats();
  formats.insert(formats.end(), {{MPI_FLOAT, 4, 23}, {MPI_DOUBLE, 8, 52}});
  return formats;
}

class Precision : public StreamTest {
 protected:
  enum class Way { stream, blocking, nonblocking, host, mixed };
  static constexpr std::array kWays = {Way::stream, Way::blocking, Way::nonblocking, Way::host,
                                       Way::mixed};

  template <class T>
  std::vector<T> allreduce(const std::vector<T>& input, int count, MPI_Datatype type, MPI_Op op,
                           Way way, MPI_Comm comm) const {
    const Memory kind =
        way == Way::host || (way == Way::mixed && rank == 1) ? Memory::host : Memory::device;
    const Array<T> send(input, kind);
    const Array<T> recv(input.size(), T{}, kind);
    if (way == Way::stream) {
      EXPECT_OK(gpucoll_allreduce(send.data(), recv.data(), count, type, op, comm, stream));
    } else if (way == Way::nonblocking) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallreduce(send.data(), recv.data(), count, type, op, comm, &request);
      wait(request);
    } else {
      MPI_Allreduce(send.data(), recv.data(), count, type, op, comm);
    }
    EXPECT_TRUE(stream.read(send) == input);
    return recv.read();
  }

  /// Forces each algorithm that the ranks' layout has, and calls `visit(name)`. The name is the one
  /// that statistics give. It is empty for zero-copy, which gives way to the cost model's choice
  /// until buffers are mapped, and over PCIe.
  template <class Visit>
  void each_algorithm(Visit visit) const {
    const auto force = [&](const char* algorithm, const char* protocol, const std::string& name) {
      SCOPED_TRACE(std::string(algorithm) + '/' + protocol);
      set({{"algorithm", algorithm}, {"protocol", protocol}});
      take_statistics();
      visit(name);
    };
    for (const char* protocol : {"simple", "ll"}) {
      force("ring", protocol, "ring");
      force("tree", protocol, "tree");
      force("one_shot", protocol, "direct");
    }
    if (on_one_node()) {
      force("ring", "ll128", "ring");
      force("two_shot", "auto", "direct");
      force("zero_copy", "auto", "");
    } else {
      for (const char* name : {"hierarchical", "logarithmic", "collnet_direct", "collnet_chain"})
        force(name, "auto", name);
    }
    if (has_switch()) force("nvls", "auto", on_one_node() ? "nvls" : "nvls_tree");
  }

  /// NVLS needs nodes of equal size with at least two ranks, whose kernels run concurrently. A
  /// subcommunicator that spans nodes is assumed to have unequal nodes.
  [[nodiscard]] bool has_switch() const {
    if (settings().gpu_sharing == GPUCOLL_SHARING_TIME_SLICED) return false;
    int all = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &all);
    const int nodes = std::max(1, settings().virtual_nodes);
    return on_one_node() || (ranks == all && ranks % nodes == 0 && ranks > nodes);
  }

  /// The algorithm that a collective has used since the statistics were last read.
  static std::string algorithm_of(const std::string& collective) {
    const std::string paths = paths_of(take_statistics(), collective);
    return paths.find('+') == std::string::npos ? paths.substr(0, paths.find('/')) : paths;
  }

  /// `exact` computes the expected result from all ranks' values. The result may be off by one
  /// rounding error, or with `loosely` by the largest possible rounding error for each rank.
  template <class Exact>
  void check(const Format& format, int count, MPI_Op op, Way way, bool loosely, Exact exact) const {
    std::vector<std::vector<uint8_t>> inputs;
    for (int other = 0; other < ranks; ++other) inputs.push_back(format.draw(other, count));
    const std::vector result = allreduce(inputs[rank], count, format.type, op, way, world);
    std::vector<double> values(ranks);
    for (size_t at = 0; at < result.size(); at += format.bytes) {
      for (int other = 0; other < ranks; ++other) values[other] = format.decode(&inputs[other][at]);
      const double expected = exact(values);
      const double allowed =
          loosely ? ranks * format.half_unit(4.0 * ranks) : format.half_unit(expected);
      ASSERT_NEAR(format.decode(&result[at]), expected, allowed)
          << format.mantissa_bits << " bits, " << count << " elements, way "
          << static_cast<int>(way);
    }
  }

  static double total(const std::vector<double>& values) {
    return std::reduce(values.begin(), values.end());
  }
};

}  // namespace gpucoll::test
