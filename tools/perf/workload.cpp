#include "tools/perf/workload.hpp"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "include/gpucoll.h"
#include "kernels/reduce/elements.hpp"
#include "tools/perf/gpu.hpp"

namespace gpucoll::perf {
namespace {

/// The data repeats after a prime number of elements, so that a misplaced chunk is detected.
constexpr int kPeriod = 1021;

int reduced_value(const Origin& origin, Operator op, int largest, int index) {
  const auto input_of = [&](int rank) {
    return (index * (rank + 3) + 17 * rank + 101 * origin.block) % kPeriod % (largest + 1);
  };
  int result = input_of(origin.first);
  for (int rank = origin.first + 1; rank < origin.end; ++rank) {
    const int value = input_of(rank);
    result = op == Operator::sum   ? result + value
             : op == Operator::min ? std::min(result, value)
                                   : std::max(result, value);
  }
  return result;
}

template <class Value>
void fill(std::byte* to, uint64_t bytes, Element element, Value value) {
  const auto fill_with = [&]<class T>(T) {
    const std::span elements(reinterpret_cast<T*>(to), bytes / sizeof(T));
    for (size_t i = 0; i < elements.size(); ++i) {
      elements[i] = i < kPeriod ? static_cast<T>(static_cast<float>(value(static_cast<int>(i))))
                                : elements[i - kPeriod];
    }
  };
  switch (element) {
    case Element::int32: return fill_with(int32_t{});
    case Element::int64: return fill_with(int64_t{});
    case Element::float32: return fill_with(float{});
    case Element::float64: return fill_with(double{});
    case Element::half: return fill_with(Half{});
    case Element::bfloat16: return fill_with(Bfloat{});
  }
}

void copy_on_host(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

MPI_Datatype type_of(const Options& options) {
  const auto index = static_cast<int>(options.element);
  if (!options.short_floats())
    return std::array{MPI_INT32_T, MPI_INT64_T, MPI_FLOAT, MPI_DOUBLE}.at(index);
  // NCCL names its own types, so MPI needs this one only to pack the elements.
  if (!options.nccl.empty()) return MPI_UINT16_T;
  return options.element == Element::half ? gpucoll_float16() : gpucoll_bfloat16();
}

MPI_Op op_of(const Options& options, Operator op) {
  const std::array ops = options.short_floats()
                             ? std::array{gpucoll_sum(), gpucoll_min(), gpucoll_max()}
                             : std::array{MPI_SUM, MPI_MIN, MPI_MAX};
  return ops.at(static_cast<int>(op));
}

}  // namespace

int largest_input(const Options& options, int ranks) {
  const int digits = options.element == Element::bfloat16 ? 8
                     : options.element == Element::half   ? 11
                                                          : 24;
  return std::min(kPeriod - 1, (1 << digits) / ranks);
}

Workload::Workload(const Collective& collective, const Options& options, MPI_Comm comm,
                   uint64_t bytes)
    : collective_(collective), options_(options), first_comm_(comm) {
  Arguments& a = arguments_;
  a.comm = comm;
  a.root = options.root;
  a.copy = options.host ? copy_on_host : gpu::copy;
  a.type = type_of(options);
  a.op = op_of(options, options.op);
  a.maximum = op_of(options, Operator::max);
  MPI_Comm_rank(comm, &a.rank);
  MPI_Comm_size(comm, &a.ranks);

  const int max_blocks = collective.max_blocks(a.ranks);
  a.count = std::max(1, static_cast<int>(bytes / max_blocks / options_.element_bytes()));
  const int side = static_cast<int>(std::sqrt(a.count));
  if (collective.input_layout != Layout::contiguous) a.count = side * side;
  a.block_bytes = static_cast<uint64_t>(a.count) * options_.element_bytes();
  a.input_block = make_block_type(collective.input_layout, side);
  a.output_block = make_block_type(collective.output_layout, side);
  for (int block = 0; block < max_blocks; ++block) {
    a.counts.push_back(a.count);
    a.displacements.push_back(block * a.count);
    a.byte_displacements.push_back(block * a.count * options_.element_bytes());
    a.wide_displacements.push_back(a.byte_displacements.back());
    a.types.push_back(a.type);
  }

  take_buffers();
  const int count = count_blocks(collective.input, a.ranks);
  std::vector<std::byte> packed(count * block_bytes());
  for (int block = 0; block < count; ++block) {
    generate({a.rank, a.rank + 1, block}, &packed[block * block_bytes()]);
  }
  std::vector<std::byte> laid_out(packed.size());
  int position = 0;
  MPI_Unpack(packed.data(), static_cast<int>(packed.size()), &position, laid_out.data(), count,
             a.input_block, MPI_COMM_SELF);
  a.copy(a.input, laid_out.data(), laid_out.size());
  if (options.fresh_buffers) {
    poison();
    poison_ = output_;
  }
}

Workload::~Workload() {
  if (arguments_.comm != first_comm_) MPI_Comm_free(&arguments_.comm);
  MPI_Type_free(&arguments_.input_block);
  MPI_Type_free(&arguments_.output_block);
}

MPI_Datatype Workload::make_block_type(Layout layout, int side) const {
  const MPI_Aint element = options_.element_bytes();
  const MPI_Aint row = element * side * arguments_.ranks;
  MPI_Datatype block = MPI_DATATYPE_NULL;
  if (layout == Layout::contiguous) {
    MPI_Type_contiguous(arguments_.count, arguments_.type, &block);
  } else {
    const bool transposed = layout == Layout::transposed_tiles;
    MPI_Datatype line = MPI_DATATYPE_NULL;
    MPI_Datatype tile = MPI_DATATYPE_NULL;
    MPI_Type_create_hvector(side, 1, transposed ? row : element, arguments_.type, &line);
    MPI_Type_create_hvector(side, 1, transposed ? element : row, line, &tile);
    MPI_Type_create_resized(tile, 0, side * element, &block);
    MPI_Type_free(&line);
    MPI_Type_free(&tile);
  }
  MPI_Type_commit(&block);
  return block;
}

std::shared_ptr<void> Workload::allocate(Blocks kind) const {
  const uint64_t bytes = arguments_.bytes(kind) + options_.offset;
  std::shared_ptr<void> whole = options_.allocate ? options_.allocate(bytes)
                                : options_.host   ? std::make_shared<std::byte[]>(bytes)
                                                  : allocate_on_device(options_.allocator, bytes);
  return {whole, static_cast<std::byte*>(whole.get()) + options_.offset};
}

void Workload::take_buffers() {
  input_ = allocate(collective_.input);
  output_ = allocate(collective_.output);
  arguments_.input = input_.get();
  arguments_.output = output_.get();
}

void Workload::renew() {
  Arguments& a = arguments_;
  if (options_.fresh_buffers) {
    const std::shared_ptr old_input = input_;
    take_buffers();
    a.copy(a.input, old_input.get(), a.bytes(collective_.input));
    a.copy(a.output, poison_.get(), a.bytes(collective_.output));
  }
  if (options_.fresh_comm) {
    if (a.comm != first_comm_) MPI_Comm_free(&a.comm);
    MPI_Comm_dup(first_comm_, &a.comm);
  }
}

void Workload::generate(const Origin& origin, std::byte* block) const {
  const int largest = largest_input(options_, arguments_.ranks);
  fill(block, block_bytes(), options_.element,
       [&](int index) { return reduced_value(origin, options_.op, largest, index); });
}

void Workload::poison() {
  std::vector<std::byte> poison(arguments_.bytes(collective_.output));
  fill(poison.data(), poison.size(), options_.element, [](int /*index*/) { return -1; });
  arguments_.copy(output_.get(), poison.data(), poison.size());
}

uint64_t Workload::count_wrong() const {
  const int count = count_blocks(collective_.output, arguments_.ranks);
  std::vector<std::byte> laid_out(count * block_bytes());
  std::vector<std::byte> packed(laid_out.size());
  arguments_.copy(laid_out.data(), output_.get(), laid_out.size());
  int position = 0;
  MPI_Pack(laid_out.data(), count, arguments_.output_block, packed.data(),
           static_cast<int>(packed.size()), &position, MPI_COMM_SELF);

  uint64_t wrong = 0;
  std::byte* const expected = laid_out.data();
  for (int block = 0; block < count; ++block) {
    const Origin origin = collective_.origin(arguments_, block);
    if (origin.first == origin.end) continue;
    generate(origin, expected);
    const std::byte* actual = &packed[block * block_bytes()];
    if (std::memcmp(actual, expected, block_bytes()) == 0) continue;
    for (uint64_t at = 0; at < block_bytes(); at += options_.element_bytes()) {
      wrong += std::memcmp(actual + at, expected + at, options_.element_bytes()) != 0 ? 1 : 0;
    }
  }
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_UINT64_T, MPI_SUM, arguments_.comm);
  return wrong;
}

void for_each_size(const Collective& collective, const Options& options,
                   const std::function<void(Workload&)>& visit) {
  MPI_Comm comm = collective.output == Blocks::per_neighbor ? make_ring() : MPI_COMM_WORLD;
  uint64_t last_bytes = 0;
  for (uint64_t bytes = options.min_bytes; bytes <= options.max_bytes; bytes *= options.factor) {
    Workload workload(collective, options, comm, bytes);
    if (std::exchange(last_bytes, workload.bytes()) != workload.bytes()) visit(workload);
  }
  if (comm != MPI_COMM_WORLD) MPI_Comm_free(&comm);
}

std::vector<double> time_calls(const std::function<void()>& call, size_t max_calls,
                               double max_seconds, const std::function<void()>& prepare) {
  constexpr size_t kFirstBatch = 3;
  std::vector<double> seconds;
  while (seconds.size() < max_calls && std::reduce(seconds.begin(), seconds.end()) <= max_seconds) {
    const size_t done = seconds.size();
    seconds.resize(std::clamp(2 * done, std::min(kFirstBatch, max_calls), max_calls));
    const std::span batch = std::span(seconds).subspan(done);
    for (double& elapsed : batch) {
      prepare();
      MPI_Barrier(MPI_COMM_WORLD);
      const double start = MPI_Wtime();
      call();
      elapsed = MPI_Wtime() - start;
    }
    MPI_Allreduce(MPI_IN_PLACE, batch.data(), static_cast<int>(batch.size()), MPI_DOUBLE, MPI_MAX,
                  MPI_COMM_WORLD);
  }
  std::ranges::sort(seconds);
  return seconds;
}

}  // namespace gpucoll::perf
