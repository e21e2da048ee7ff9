// Two-shot Allreduce: rank s receives slice s from every rank, reduces it, and sends the result to
// all. It moves as few bytes as a ring in only two hops, so it wins for medium sizes on a full
// mesh. Each of the three phases runs one chunk behind the previous phase.

#include "core/algorithms/mesh.hpp"

namespace gpucoll {

void build_two_shot(const Task& task, Plan& plan) {
  const Mesh mesh(task, plan);
  const int size = task.size;
  const int rank = task.rank;
  const auto part = [&](int owner) { return slice(task.bytes(), size, owner); };
  const auto input = [&](int owner) { return task.input(0, part(owner).offset); };
  const auto output = [&](int owner) { return task.output(0, part(owner).offset); };

  for (int distance = 1; distance < size; ++distance) {
    const int owner = mesh.ahead(distance);
    plan.step(part(owner).bytes).channel_group(owner).from(input(owner)).to(mesh.to(owner));
  }

  plan.step(part(rank).bytes, 1).channel_group(rank);
  mesh.from_ranks(size, input(rank));
  mesh.to_all_peers();
  plan.to(output(rank));

  for (int distance = 1; distance < size; ++distance) {
    const int owner = mesh.behind(distance);
    plan.step(part(owner).bytes, 2).channel_group(owner).from(mesh.from(owner)).to(output(owner));
  }
}

}  // namespace gpucoll
