#include "tests/differential/side.hpp"

#include <numeric>

namespace gpucoll::test {

Side Side::draw(Draw& draw, Types& types, Listing listing, std::span<const int> lengths,
                MPI_Datatype base, int granule) {
  Side side;
  side.listing = listing;
  side.blocks = lengths.size();
  side.counts.resize(side.blocks + 1);
  side.displacements.resize(side.blocks + 1);

  const bool derived = granule > 1 && draw.percent(70);
  const bool columns = derived && listing != Listing::typed && draw.percent(20);
  int length = derived ? draw_divisor(draw, granule) : 1;
  side.types.assign(side.blocks + 1, derived ? types.any(draw, base, length) : base);

  std::vector<size_t> order(side.blocks);
  std::iota(order.begin(), order.end(), 0);
  if (listing != Listing::even) draw.shuffle(order);
  const int first = listing != Listing::even && draw.percent(20) ? -draw.between(1, 100) : 0;
  int next = first;
  for (const size_t block : order) {
    if (listing != Listing::even && draw.percent(50)) next += draw.between(1, 16);
    if (listing == Listing::typed && derived) {
      length = draw_divisor(draw, granule);
      side.types[block] = types.any(draw, base, length);
    }
    const Bounds bounds(side.types[block]);
    const bool in_bytes = listing == Listing::typed;
    side.counts[block] = lengths[block] / length;
    side.displacements[block] = next - static_cast<int>(in_bytes ? bounds.lower : 0);
    next += side.counts[block] * static_cast<int>(in_bytes ? bounds.extent : 1);
  }
  if (columns) side.types.assign(side.blocks + 1, types.column(base, length, next - first + 1));
  side.add_guards();
  return side;
}

Side Side::packed(std::span<const int> counts, MPI_Datatype type) {
  Side side;
  side.blocks = counts.size();
  side.types.assign(side.blocks + 1, type);
  side.counts.assign(counts.begin(), counts.end());
  side.counts.push_back(0);
  std::exclusive_scan(side.counts.begin(), side.counts.end(), back_inserter(side.displacements), 0);
  side.add_guards();
  return side;
}

Side Side::flattened() const {
  std::vector<int> sizes(blocks);
  for (size_t block = 0; block < blocks; ++block) {
    MPI_Type_size(types[block], &sizes[block]);
    sizes[block] *= counts[block];
  }
  return packed(sizes, MPI_BYTE);
}

Bytes Side::pack(const Bytes& buffer) const {
  const Side layout = flattened();
  Bytes flat(layout.bytes);
  int position = static_cast<int>(layout.origin);
  for (size_t block = 0; block < blocks; ++block) {
    MPI_Pack(buffer.data() + origin + offset(block), counts[block], types[block], flat.data(),
             static_cast<int>(flat.size()), &position, MPI_COMM_SELF);
  }
  return flat;
}

void Side::unpack(const Bytes& flat, Bytes& buffer) const {
  int position = static_cast<int>(flattened().origin);
  for (size_t block = 0; block < blocks; ++block) {
    MPI_Unpack(flat.data(), static_cast<int>(flat.size()), &position,
               buffer.data() + origin + offset(block), counts[block], types[block], MPI_COMM_SELF);
  }
}

MPI_Aint Side::offset(size_t block) const {
  return displacements[block] * (listing == Listing::typed ? 1 : Bounds(types[block]).extent);
}

void Side::add_guards() {
  constexpr MPI_Aint kGuardBytes = 256;
  MPI_Aint low = 0;
  MPI_Aint high = 0;
  for (size_t block = 0; block < blocks; ++block) {
    const Bounds bounds(types[block]);
    const MPI_Aint start = offset(block) + bounds.true_lower;
    low = std::min(low, start);
    high = std::max(high, start + (counts[block] - 1) * bounds.extent + bounds.true_extent);
  }
  origin = (2 * kGuardBytes - low) / kGuardBytes * kGuardBytes;
  bytes = origin + high + kGuardBytes;
  wide_displacements.assign(displacements.begin(), displacements.end());
}

Side Side::absolute(Types& made, const void* address) const {
  Side side = *this;
  for (MPI_Datatype& type : side.types) type = made.at(type, address);
  return side;
}

}  // namespace gpucoll::test
