#include "core/call/call.hpp"

#include "core/call/placement.hpp"
#include "core/tuning/override.hpp"
#include "core/tuning/selection_key.hpp"
#include "util/error.hpp"

namespace gpucoll {

std::string name_of(gpucoll_collective collective, gpucoll_form form) {
  return fmt::format("{}{}{}",
                     form == GPUCOLL_NONBLOCKING ? "i"
                     : form == GPUCOLL_ON_STREAM ? "stream_"
                                                 : "",
                     kCollectiveNames.at(collective), form == GPUCOLL_PERSISTENT ? "_init" : "");
}

std::string Signature::describe() const {
  constexpr std::array kOperators = {"sum",  "prod", "min", "max",  "land",   "lor",
                                     "lxor", "band", "bor", "bxor", "minloc", "maxloc"};
  constexpr std::array kElements = {
      "int8",    "int16",    "int32",        "int64",         "uint8",          "uint16",
      "uint32",  "uint64",   "half",         "bfloat16",      "e4m3",           "e5m2",
      "float",   "double",   "half complex", "float complex", "double complex", "short-int",
      "int-int", "long-int", "float-int",    "double-int",    "float-float",    "double-double"};
  std::string result = name_of(collective, GPUCOLL_BLOCKING);
  if (bytes != 0) result += fmt::format(" of {} bytes", bytes);
  if (reducer.op != GPUCOLL_NO_OPERATOR) {
    result += fmt::format(", {}{} on {}", scaling == Scaling::premultiplied ? "premultiplied " : "",
                          scaling == Scaling::average ? "average" : kOperators.at(reducer.op),
                          kElements.at(reducer.element));
  }
  return root != 0 ? fmt::format("{}, root {}", result, root) : result;
}

template <class Visit>
bool Call::any_piece(const Side& side, Visit visit) const {
  const gpucoll_side& given = side.given;
  Piece piece;
  uint64_t elements_before = 0;
  for (int i = 0; i < side.pieces; ++i) {
    piece.count = gpucoll_count_at(&given, i);
    void* type = given.types != nullptr ? given.types[i] : given.type;
    // The type of an empty piece may be MPI_DATATYPE_NULL, or not a type at all.
    if (piece.count != 0 && type != piece.type) {
      piece.type = type;
      services_.type.layout(type, &piece.layout);
    }
    int64_t offset = gpucoll_displacement_at(&given, i, static_cast<int64_t>(elements_before));
    if (given.types == nullptr) offset *= piece.layout.extent;
    piece.origin = reinterpret_cast<uintptr_t>(given.buffer) + offset;
    if (visit(i, piece)) return true;
    elements_before += piece.count;
  }
  return false;
}

Call::Call(const gpucoll_services& services, const OpRegistry& op_registry, const Backend* backend,
           const Shape& shape, const gpucoll_args& args)
    : services_(services),
      op_registry_(op_registry),
      backend_(backend),
      shape_(shape),
      args_(args),
      send_{args.send},
      recv_{args.recv},
      in_place_(args.send.buffer == services.in_place) {
  read_arguments();
  if (in_place_) take_input_from_recv();
  locate(send_);
  locate(recv_);
}

void Call::read_arguments() {
  pattern_ = pattern_of(args_.collective);
  const gpucoll_comm& comm = shape_.comm;
  const int peers = comm.remote_size > 0 ? comm.remote_size : comm.size;
  const auto set = [&](size_t sent, size_t received) {
    send_.pieces = static_cast<int>(sent);
    recv_.pieces = static_cast<int>(received);
  };
  switch (args_.collective) {
    case coll_barrier: return;
    case coll_allreduce:
    case coll_scan:
    case coll_exscan:
    case coll_reduce_local: return set(1, 1);
    case coll_allgather:
    case coll_allgatherv: return set(1, peers);
    case coll_reduce_scatter:
    case coll_reduce_scatter_block: return set(comm.size, 1);
    case coll_alltoall:
    case coll_alltoallv:
    case coll_alltoallw: return set(peers, peers);
    case coll_neighbor_allgather:
    case coll_neighbor_allgatherv:
      return set(shape_.destinations.empty() ? 0 : 1, shape_.sources.size());
    case coll_neighbor_alltoall:
    case coll_neighbor_alltoallv:
    case coll_neighbor_alltoallw: return set(shape_.destinations.size(), shape_.sources.size());
    default: return read_rooted();
  }
}

void Call::read_rooted() {
  const gpucoll_comm& comm = shape_.comm;
  const bool inter = comm.remote_size > 0;
  const bool is_root = args_.root == (inter ? services_.root : comm.rank);
  // In an intercommunicator, only the group opposite the root has a share of the data.
  const int share = inter && (is_root || args_.root == services_.proc_null) ? 0 : 1;
  const int all_shares = !is_root ? 0 : inter ? comm.remote_size : comm.size;
  switch (args_.collective) {
    case coll_bcast:
      in_place_ = is_root;
      send_ = {args_.recv, is_root ? 1 : 0};
      recv_.pieces = is_root ? 0 : share;
      break;
    case coll_reduce:
      send_.pieces = share;
      recv_.pieces = is_root ? 1 : 0;
      break;
    case coll_gather:
    case coll_gatherv:
      send_.pieces = in_place_ ? 0 : share;
      recv_.pieces = all_shares;
      in_place_ = false;
      break;
    default:
      send_.pieces = all_shares;
      recv_.pieces = args_.recv.buffer == services_.in_place ? 0 : share;
  }
  in_place_ = in_place_ && is_root;
}

void Call::take_input_from_recv() {
  if (pattern_ == Pattern::exchange) {
    send_.given = recv_.given;
  } else if (pattern_ == Pattern::allgather) {
    any_piece(recv_, [&](int index, const Piece& piece) {
      send_.given = {};
      send_.given.buffer = reinterpret_cast<void*>(piece.origin);
      send_.given.count = piece.count;
      send_.given.type = piece.type;
      return index == shape_.comm.rank;
    });
  } else {
    send_.given.buffer = recv_.given.buffer;
  }
}

/// Reuses the allocations already found, so a typical call asks the driver once for each buffer.
Allocation Call::home_of(const Piece& piece) const {
  const uintptr_t address = piece.first_byte();
  for (const Side* side : {&send_, &recv_}) {
    if (side->home.id != 0 && side->home.holds(address, address + 1)) return side->home;
  }
  return backend_->locate(reinterpret_cast<const void*>(address));
}

/// Finds a side's allocations. Displacements and derived types can spread it over several.
void Call::locate(Side& side) {
  const gpucoll_side& given = side.given;
  const bool displaced = given.displacements != nullptr || given.wide_displacements != nullptr;
  any_piece(side, [&](int /*index*/, const Piece& piece) {
    if (piece.bytes() == 0) return false;
    has_bytes_ = true;
    if (backend_ == nullptr) return true;
    const Allocation home = home_of(piece);
    record_home(side, home);
    if (!side.scattered) {
      const bool one_array = !displaced && piece.is_array();
      if (one_array || lies_in_one_place(*backend_, home, range(side))) return true;
      side.scattered = true;
    }
    if (piece.contiguous() || lies_in_one_place(*backend_, home, piece.range())) return false;
    for (const Allocation& other :
         other_homes(*backend_, piece, *Datatype::of(services_.type, piece.type), home)) {
      record_home(side, other);
      side.mixed = side.mixed || other.context != home.context || other.migrates != home.migrates;
    }
    return false;
  });
}

void Call::record_home(Side& side, const Allocation& home) {
  // Memory that a graph allocates has no pages during capture, so it looks freed to a stream call.
  if (home.freed && is_significant(side) && args_.form != GPUCOLL_ON_STREAM) {
    throw Error(Error::Kind::argument, "a buffer of {} has been freed",
                name_of(args_.collective, args_.form));
  }
  if (!home.on_device()) return;
  if (!side.home.on_device()) side.home = home;
  if (context_ == 0) context_ = home.context;
  spans_contexts_ = spans_contexts_ || home.context != context_;
}

bool Call::points_to_device() const {
  return std::ranges::any_of(std::array{&send_, &recv_}, [&](const Side* side) {
    const void* buffer = side->given.buffer;
    return side->pieces > 0 && backend_->locate(buffer).on_device();
  });
}

bool Call::is_empty() const {
  return !has_bytes_ && shape_.comm.remote_size == 0 && is_regular(args_.collective);
}

bool Call::idle() const {
  if (args_.collective == coll_barrier || !is_exchange(pattern_)) return false;
  const auto sends = [&](int index, const Piece& piece) {
    if (piece.bytes() == 0) return false;
    if (!sends_one_piece_to_all()) return receiver_of(index) >= 0;
    return std::ranges::any_of(shape_.destinations, [](int peer) { return peer >= 0; });
  };
  const auto receives = [&](int index, const Piece& piece) {
    return piece.bytes() != 0 && sender_of(index) >= 0;
  };
  return !any_piece(send_, sends) && !any_piece(recv_, receives);
}

bool Call::sends_one_piece_to_all() const {
  return args_.collective == coll_neighbor_allgather ||
         args_.collective == coll_neighbor_allgatherv;
}

int Call::receiver_of(int piece) const {
  if (is_neighborhood(args_.collective)) return shape_.destinations[piece];
  if (args_.collective == coll_gather || args_.collective == coll_gatherv) return args_.root;
  return piece == shape_.comm.rank && args_.recv.buffer == services_.in_place ? kNobody : piece;
}

int Call::sender_of(int piece) const {
  if (is_neighborhood(args_.collective)) return shape_.sources[piece];
  if (pattern_ == Pattern::scatter) return args_.root;
  const bool gathers = args_.collective == coll_gather || args_.collective == coll_gatherv;
  const bool stays = gathers && args_.send.buffer == services_.in_place;
  return piece == shape_.comm.rank && stays ? kNobody : piece;
}

const Reduction& Call::reduction() const {
  if (reduction_) return *reduction_;
  if (args_.op == nullptr) return reduction_.emplace();
  Reduction reduction = op_registry_.reduction(args_.op, args_.send.type);
  if (reduction.scaling == Scaling::average)
    reduction.scale.divisor =
        shape_.comm.remote_size > 0 ? shape_.comm.remote_size : shape_.comm.size;
  return reduction_.emplace(reduction);
}

bool Call::has_kernel() const {
  if (args_.op == nullptr) return true;
  // A step of a scan may both store a sum and pass it on, so the step cannot divide that sum.
  const Reduction& reduces = reduction();
  const bool prefix = pattern_ == Pattern::scan || pattern_ == Pattern::exscan;
  return reduces.reducer != Reducer{} && !(prefix && reduces.scaling == Scaling::average);
}

uint64_t Call::total_bytes(const Side& side) const {
  uint64_t total = 0;
  any_piece(side, [&](int /*index*/, const Piece& piece) {
    total += piece.bytes();
    return false;
  });
  return total;
}

uint64_t Call::bytes() const {
  return bytes_ ? *bytes_ : bytes_.emplace(std::max(total_bytes(send_), total_bytes(recv_)));
}

uint64_t Call::common_bytes() const {
  const uint64_t size = is_regular(args_.collective) ? bytes() : 0;
  const bool per_peer = is_exchange(pattern_) && std::max(send_.pieces, recv_.pieces) > 1;
  return per_peer ? size / shape_.comm.size : size;
}

Signature Call::signature() const {
  const Reduction& reduces = reduction();
  return {common_bytes(),  args_.root,      args_.collective,
          reduces.reducer, reduces.scaling, overruns()};
}

bool Call::overruns() const {
  const auto check = [&](const Side& side) {
    const Allocation& home = side.home;
    return home.shareable && any_piece(side, [&](int /*index*/, const Piece& piece) {
             const Range range = piece.range();
             if (range.empty() || !piece.contiguous() ||
                 !home.holds(range.begin, range.begin + 1) || home.holds(range.begin, range.end))
               return false;
             // A derived type may describe arrays that happen to lie back to back.
             return op_registry_.element(piece.type) != GPUCOLL_NO_ELEMENT ||
                    !is_allocated(*backend_, home, range);
           });
  };
  return check(send_) || (is_significant(recv_) && check(recv_));
}

/// MPI ignores the receive buffer of rank 0 in an Exscan.
bool Call::is_significant(const Side& side) const {
  return &side == &send_ || pattern_ != Pattern::exscan || shape_.comm.rank != 0;
}

Range Call::range(const Side& side) const {
  Range range;
  any_piece(side, [&](int /*index*/, const Piece& piece) {
    range.include(piece.range());
    return false;
  });
  return range;
}

std::vector<Piece> Call::collect(const Side& side) const {
  std::vector<Piece> pieces;
  pieces.reserve(side.pieces);
  std::shared_ptr<Datatype> datatype;
  any_piece(side, [&](int /*index*/, const Piece& found) {
    Piece& piece = pieces.emplace_back(found);
    if (piece.bytes() == 0) return false;
    const bool own_type = side.given.types != nullptr;
    piece.home = side.scattered ? home_of(piece) : side.home;
    if (piece.contiguous()) return false;
    if (own_type || !datatype) datatype = Datatype::of(services_.type, piece.type);
    piece.datatype = datatype;
    return false;
  });
  return pieces;
}

namespace {

/// Sender and receiver both drop empty pieces, so the remaining pieces still match in order.
void drop_unsent(std::vector<Piece>& pieces) {
  std::erase_if(pieces, [](const Piece& piece) { return piece.peer < 0 || piece.bytes() == 0; });
}

}  // namespace

std::vector<Piece> Call::inputs() const {
  std::vector<Piece> pieces = collect(send_);
  if (!is_exchange(pattern_)) return pieces;
  if (sends_one_piece_to_all() && !pieces.empty()) {
    pieces.resize(shape_.destinations.size(), Piece(pieces.front()));
  }
  for (int i = 0; i < std::ssize(pieces); ++i) pieces[i].peer = receiver_of(i);
  drop_unsent(pieces);
  return pieces;
}

std::vector<Piece> Call::outputs() const {
  if (!is_significant(recv_)) return {};
  std::vector<Piece> pieces = collect(recv_);
  if (!is_exchange(pattern_)) return pieces;
  for (int i = 0; i < std::ssize(pieces); ++i) pieces[i].peer = sender_of(i);
  // In a Cartesian topology, data sent in the negative direction arrives from the positive one.
  // That order matters where both neighbours of a dimension are the same rank.
  if (is_neighborhood(args_.collective) && shape_.cartesian) {
    for (size_t i = 0; i < pieces.size(); i += 2) std::swap(pieces[i], pieces[i + 1]);
  }
  drop_unsent(pieces);
  return pieces;
}

}  // namespace gpucoll
