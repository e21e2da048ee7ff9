#include "tests/differential/reductions.hpp"

#include <mpi-ext.h>

#include <array>
#include <cstring>
#include <vector>

#include "kernels/reduce/elements.hpp"

namespace gpucoll::test {
namespace {

template <class T>
void put(std::byte* to, int value) {
  const auto converted = static_cast<T>(static_cast<float>(value));
  std::memcpy(to, &converted, sizeof converted);
}

template <class T>
void small(std::byte* element) {
  put<T>(element, std::to_integer<int>(*element) % 5 - 2);
}

template <class T>
void truth(std::byte* element) {
  put<T>(element, std::to_integer<int>(*element) % 4 != 0);
}

/// Makes a quarter of the elements zero, since random bits would hardly ever be false.
template <class T>
void often_zero(std::byte* element) {
  if (std::to_integer<int>(*element) % 4 == 1) put<T>(element, 0);
}

/// Open MPI compares MPI_OFFSET as unsigned, and 4.1.4 compares MPI_UNSIGNED_LONG as signed.
/// `Precision.IntegersAreComparedWithTheSignOfTheirCType` covers the values that this leaves out.
void below_sign_bit(std::byte* element) { element[sizeof(long) - 1] &= std::byte{0x7f}; }

/// 2 + i, rotated by a multiple of 90 degrees. No product of these has a zero part, whose sign
/// would depend on the order of the operands.
template <class T>
void gaussian(std::byte* element) {
  constexpr std::array kParts = {1, 2, -1, -2, 1};
  const int turn = std::to_integer<int>(*element) % 4;
  put<T>(element, kParts.at(turn + 1));
  put<T>(element + sizeof(T), kParts.at(turn));
}

template <class Value, class Index>
void located(std::byte* element) {
  using Pair = Located<Value, Index>;
  small<Value>(element);
  small<Index>(element + offsetof(Pair, index));
}

/// Composes the maps x -> ax + b that the two halves of each word stand for. Order matters.
void compose(void* first, void* second, int* count, MPI_Datatype* /*type*/) {
  for (size_t i = 0; i < static_cast<size_t>(*count); ++i) {
    std::array<uint32_t, 2> f{};
    std::array<uint32_t, 2> g{};
    std::memcpy(&f, static_cast<std::byte*>(first) + i * sizeof f, sizeof f);
    std::memcpy(&g, static_cast<std::byte*>(second) + i * sizeof g, sizeof g);
    g = {f[0] * g[0], f[0] * g[1] + f[1]};
    std::memcpy(static_cast<std::byte*>(second) + i * sizeof g, &g, sizeof g);
  }
}

struct Operator {
  const char* name;
  MPI_Op op;
};

struct Operand {
  const char* name;
  MPI_Datatype type;
  void (*make_operand)(std::byte*) = nullptr;
};

/// A list for each kind of type, so that the many integer types do not crowd the others out.
std::vector<std::vector<Reduction>> list_reductions() {
  using Operators = std::vector<Operator>;
  std::vector<std::vector<Reduction>> lists;
  const auto add = [&](std::initializer_list<Operators> groups,
                       std::initializer_list<Operand> operands) {
    std::vector<Reduction>& list = lists.emplace_back();
    for (const Operators& group : groups) {
      for (const auto& [op_name, op] : group) {
        for (const auto& [name, type, make_operand] : operands) {
          list.push_back({std::string(op_name) + " on " + name, op, type, make_operand, true});
        }
      }
    }
  };
  // clang-format off
#define OP(name) Operator{#name, MPI_##name}
#define TYPE(name, ...) Operand{#name, MPI_##name __VA_OPT__(,) __VA_ARGS__}
  const Operators arithmetic = {OP(SUM), OP(PROD)};
  const Operators extreme = {OP(MIN), OP(MAX)};
  const Operators logical = {OP(LAND), OP(LOR), OP(LXOR)};
  const Operators bitwise = {OP(BAND), OP(BOR), OP(BXOR)};
  add({arithmetic, extreme, logical, bitwise},
      {TYPE(INT8_T, often_zero<int8_t>), TYPE(UINT8_T, often_zero<int8_t>),
       TYPE(INT16_T, often_zero<int16_t>), TYPE(UINT16_T, often_zero<int16_t>),
       TYPE(INT32_T, often_zero<int32_t>), TYPE(UINT32_T, often_zero<int32_t>),
       TYPE(INT64_T, often_zero<int64_t>), TYPE(UINT64_T, often_zero<int64_t>)});
  add({arithmetic, extreme, bitwise},
      {TYPE(SIGNED_CHAR), TYPE(UNSIGNED_CHAR), TYPE(SHORT), TYPE(UNSIGNED_SHORT), TYPE(INT),
       TYPE(UNSIGNED), TYPE(LONG), TYPE(UNSIGNED_LONG, below_sign_bit), TYPE(LONG_LONG), TYPE(UNSIGNED_LONG_LONG),
       TYPE(AINT), TYPE(OFFSET, below_sign_bit), TYPE(COUNT), TYPE(INTEGER), TYPE(INTEGER1), TYPE(INTEGER2),
       TYPE(INTEGER4), TYPE(INTEGER8)});
  add({arithmetic, extreme}, {TYPE(FLOAT, small<float>), TYPE(DOUBLE, small<double>)});
  add({arithmetic, extreme},
      {TYPE(REAL, small<float>), TYPE(REAL4, small<float>), TYPE(REAL8, small<double>),
       TYPE(DOUBLE_PRECISION, small<double>)});
  add({arithmetic},
      {TYPE(C_FLOAT_COMPLEX, gaussian<float>), TYPE(C_DOUBLE_COMPLEX, gaussian<double>),
       TYPE(CXX_FLOAT_COMPLEX, gaussian<float>), TYPE(CXX_DOUBLE_COMPLEX, gaussian<double>),
       TYPE(COMPLEX, gaussian<float>), TYPE(DOUBLE_COMPLEX, gaussian<double>),
       TYPE(COMPLEX8, gaussian<float>), TYPE(COMPLEX16, gaussian<double>)});
  add({logical},
      {TYPE(C_BOOL, truth<bool>), TYPE(CXX_BOOL, truth<bool>), TYPE(LOGICAL, truth<int32_t>)});
  add({bitwise}, {TYPE(BYTE)});
  add({{OP(MINLOC), OP(MAXLOC)}},
      {TYPE(SHORT_INT, located<short, int>), TYPE(2INT, located<int, int>),
       TYPE(LONG_INT, located<long, int>), TYPE(FLOAT_INT, located<float, int>),
       TYPE(DOUBLE_INT, located<double, int>), TYPE(2INTEGER, located<int, int>),
       TYPE(2REAL, located<float, float>), TYPE(2DOUBLE_PRECISION, located<double, double>)});
#ifdef MPIX_SHORT_FLOAT
  add({arithmetic, extreme}, {{"SHORT_FLOAT", MPIX_SHORT_FLOAT, small<Half>}});
  add({arithmetic}, {{"C_SHORT_FLOAT_COMPLEX", MPIX_C_SHORT_FLOAT_COMPLEX, gaussian<Half>}});
#endif
  // clang-format on

  MPI_Op composition = MPI_OP_NULL;
  MPI_Op_create(compose, 0, &composition);
  lists.push_back({{"a user's operation", composition, MPI_UINT64_T, nullptr, false}});
  return lists;
}

}  // namespace

Reduction draw_reduction(Draw& draw) {
  static const std::vector<std::vector<Reduction>> lists = list_reductions();
  return draw.among(draw.among(lists));
}

}  // namespace gpucoll::test
