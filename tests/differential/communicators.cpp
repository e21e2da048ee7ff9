#include "tests/differential/communicators.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <map>
#include <numeric>

#include "tests/differential/types.hpp"
#include "tests/support/memory.hpp"
#include "tools/forms.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"

namespace gpucoll::test {
namespace {

std::shared_ptr<MPI_Comm> own(MPI_Comm comm) {
  return {new MPI_Comm(comm), [](MPI_Comm* owned) {
            MPI_Comm_free(owned);
            delete owned;
          }};
}

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void make_cartesian(Draw& draw, Communicator& c) {
  const int rows = draw_divisor(draw, c.size);
  const std::array sizes = {c.size / rows, rows};
  const std::array<int, 2> periodic = {draw.percent(50), draw.percent(50)};
  const int dimensions = rows == 1 && draw.percent(50) ? 1 : 2;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Cart_create(*c.handle, dimensions, sizes.data(), periodic.data(), 0, &comm);
  c.handle = own(comm);
  for (int d = 0; d < dimensions; ++d) {
    int below = 0;
    int above = 0;
    MPI_Cart_shift(comm, d, 1, &below, &above);
    c.sources.insert(c.sources.end(), {below, above});
  }
  c.destinations = c.sources;
}

/// Edges may repeat, and may lead from a rank to itself.
void make_graph(Draw& draw, bool distributed, Communicator& c) {
  std::vector<std::vector<int>> targets(c.size);
  for (int edges = draw.between(1, 3 * c.size); edges > 0; --edges) {
    const int from = draw.between(0, c.size - 1);
    const int to = draw.between(0, c.size - 1);
    targets[from].push_back(to);
    if (!distributed) targets[to].push_back(from);
    if (to == c.rank) c.sources.push_back(from);
  }
  c.destinations = targets[c.rank];
  MPI_Comm comm = MPI_COMM_NULL;
  if (distributed) {
    const std::vector weights(c.sources.size() + c.destinations.size() + 1, 1);
    MPI_Dist_graph_create_adjacent(*c.handle, static_cast<int>(c.sources.size()), c.sources.data(),
                                   weights.data(), static_cast<int>(c.destinations.size()),
                                   c.destinations.data(), weights.data(), MPI_INFO_NULL, 0, &comm);
  } else {
    std::vector<int> ends;
    std::vector<int> edges;
    for (const std::vector<int>& list : targets) {
      edges.insert(edges.end(), list.begin(), list.end());
      ends.push_back(static_cast<int>(edges.size()));
    }
    MPI_Graph_create(*c.handle, c.size, ends.data(), edges.data(), 0, &comm);
    c.sources = c.destinations;
  }
  c.handle = own(comm);
}

/// Returns the error of a call on a freed buffer, and suppresses gpucoll's message.
int call_on_freed_memory(Form form, std::optional<Array<int>>& buffer, MPI_Comm comm) {
  int* const data = buffer.value().data();
  buffer.reset();
  const Descriptor kept(dup(STDERR_FILENO));
  dup2(Descriptor(open("/dev/null", O_WRONLY)).get(), STDERR_FILENO);
  MPI_Request request = MPI_REQUEST_NULL;
  // NOLINTNEXTLINE(*MPI-Checker): it fails, and makes no request
  const int error = GPUCOLL_MPI(form, &request, Allreduce, allreduce, MPI_IN_PLACE, data, 1,
                                MPI_INT, MPI_SUM, comm);
  dup2(kept.get(), STDERR_FILENO);
  return error;
}

}  // namespace

Communicator draw_intracommunicator(Draw& draw) {
  static std::map<std::array<int, 3>, MPI_Comm> made;
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int size = draw.percent(30) ? ranks : draw.between(1, ranks);
  const int first = draw.between(0, ranks - 1);
  const int direction = draw.among({1, -1});
  const int place = (ranks + direction * (rank - first)) % ranks;

  const auto [entry, is_new] = made.try_emplace({size, first, direction});
  if (is_new)
    MPI_Comm_split(MPI_COMM_WORLD, place < size ? 0 : MPI_UNDEFINED, place, &entry->second);
  return {fmt::format("{} ranks", size),
          place < size ? std::make_shared<MPI_Comm>(entry->second) : nullptr,
          place,
          size,
          false,
          true,
          first_ranks(size),
          first_ranks(size)};
}

Communicator draw_intercommunicator(Draw& draw) {
  Communicator c = draw_intracommunicator(draw);
  if (!c.handle || c.size == 1) return c;
  const int cut = draw.between(1, c.size - 1);
  c.name = fmt::format("{} and {} ranks", cut, c.size - cut);
  c.inter = true;
  c.first_group = c.rank < cut;
  MPI_Comm group = MPI_COMM_NULL;
  MPI_Comm joined = MPI_COMM_NULL;
  MPI_Comm_split(*c.handle, c.first_group, 0, &group);
  MPI_Intercomm_create(group, 0, *c.handle, c.first_group ? cut : 0, 0, &joined);
  MPI_Comm_free(&group);
  c.handle = own(joined);
  c.sources = c.destinations = first_ranks(c.first_group ? c.size - cut : cut);
  MPI_Comm_rank(joined, &c.rank);
  MPI_Comm_size(joined, &c.size);
  return c;
}

Communicator draw_topology(Draw& draw) {
  Communicator c = draw_intracommunicator(draw);
  if (!c.handle) return c;
  c.sources.clear();
  const int kind = draw.between(0, 2);
  c.name += std::array{" on a grid", " on a graph", " on a distributed graph"}.at(kind);
  kind == 0 ? make_cartesian(draw, c) : make_graph(draw, kind == 2, c);
  return c;
}

void remake_after_failure(Draw& draw, Communicator& comm) {
  const Form form = draw.among({Form::blocking, Form::nonblocking});
  const bool fails = draw.between(0, comm.size - 1) == comm.rank;
  MPI_Comm duplicate = MPI_COMM_NULL;
  MPI_Comm_dup(*comm.handle, &duplicate);
  MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN);
  std::optional<Array<int>> buffer(std::in_place, 1, 0);
  MPI_Allreduce(MPI_IN_PLACE, buffer->data(), 1, MPI_INT, MPI_SUM, duplicate);
  if (fails && call_on_freed_memory(form, buffer, duplicate) != MPI_ERR_ARG)
    throw std::runtime_error("a call on freed memory has not failed");
  MPI_Comm_free(&duplicate);
  MPI_Comm_dup(*comm.handle, &duplicate);
  comm.handle = own(duplicate);
  comm.name += ", made after a failure";
}

}  // namespace gpucoll::test
