// The table of algorithms. A row gives an algorithm's name, its builder and a description, and then
// the fields of `AlgorithmInfo` in their order. algorithms.hpp and algorithms.cpp include this file
// to generate the enumerators, the builders' declarations and the table. If the cost model gives
// two algorithms the same time, the earlier row wins.
// clang-format off

GPUCOLL_ALGORITHM(one_shot, build_one_shot, "each rank sends straight to those that need its data",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter, scan, exscan, exchange,
                 scatter, accumulate},
    .scope = any_nodes, .family = GPUCOLL_ALGORITHM_DIRECT,
    .hops = [](auto& s) { return s.nodes > 1 ? Hops{0, 1} : Hops{s.to_rail, 0}; },
    .own_value = GPUCOLL_ALGORITHM_ONE_SHOT, .label = "one-shot", .order = Order::in_one_step,
    .group_per_rank = {allgather, reduce_scatter, exchange, scatter},
    .superseded = {.by = Algorithm::hierarchical, .beyond_nodes = 1})
GPUCOLL_ALGORITHM(zero_copy, build_zero_copy, "each rank reads and writes its peers' buffers",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter, scan, exscan, exchange,
                 scatter}, .scope = one_node, .family = GPUCOLL_ALGORITHM_DIRECT,
    .hops = [](auto&) { return Hops{0, 0}; }, .own_value = GPUCOLL_ALGORITHM_ZERO_COPY,
    .label = "zero-copy", .order = Order::in_one_step, .zero_copy = true)
GPUCOLL_ALGORITHM(delegated, build_zero_copy, "zero-copy, with one kernel for all ranks on a GPU",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter, scan, exscan, exchange,
                 scatter}, .scope = one_node, .family = GPUCOLL_ALGORITHM_DIRECT,
    .hops = [](auto&) { return Hops{0, 0}; }, .own_value = GPUCOLL_ALGORITHM_DELEGATED,
    .label = "zero-copy, one kernel per GPU", .order = Order::in_one_step, .zero_copy = true)
GPUCOLL_ALGORITHM(two_shot, build_two_shot, "a direct reduce-scatter, then a direct allgather",
    .patterns = {allreduce}, .scope = any_nodes, .family = GPUCOLL_ALGORITHM_DIRECT,
    .hops = [](auto& s) { return s.nodes > 1 ? Hops{0, 2} : Hops{2, 0}; },
    .own_value = GPUCOLL_ALGORITHM_TWO_SHOT, .label = "two-shot", .order = Order::in_one_step,
    .spans_nodes_only_for_order = true, .slices_allreduce = true, .group_per_rank = {allreduce})
GPUCOLL_ALGORITHM(doubling, build_doubling, "recursive doubling among the nodes, on each rail",
    .patterns = {allreduce}, .scope = several_nodes, .family = GPUCOLL_ALGORITHM_LOGARITHMIC,
    .hops = [](auto& s) { return Hops{s.via_rail, Doubling::count_hops(s.nodes)}; },
    .remote_peers = [](auto& s) { return std::min(std::max(3, s.log_nodes), s.nodes - 1); },
    .label = "recursive doubling", .on_rails = true, .local_zero_copy = true,
    .superseded = {.by = Algorithm::double_tree})
GPUCOLL_ALGORITHM(hierarchical, build_ring, "a ring of nodes on each rail",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter},
    .scope = several_nodes, .family = GPUCOLL_ALGORITHM_HIERARCHICAL,
    .hops = [](auto& s) { return Hops{s.via_rail, s.passes * (s.nodes - 1)}; },
    .remote_peers = [](auto& s) { return std::min(2, s.nodes - 1); }, .label = "",
    .on_rails = true, .local_zero_copy = true, .slices_allreduce = true,
    .lockstep = {allreduce, allgather, reduce_scatter}, .superseded = {.by = Algorithm::double_tree})
GPUCOLL_ALGORITHM(double_tree, build_double_tree, "a double binary tree of nodes on each rail",
    .patterns = {allreduce, reduce, bcast},
    .scope = several_nodes, .family = GPUCOLL_ALGORITHM_TREE,
    .hops = [](auto& s) { return Hops{s.via_rail, s.passes * s.log_nodes}; },
    .remote_peers = [](auto& s) { return std::min(4, s.nodes - 1); }, .label = "",
    .on_rails = true, .local_zero_copy = true, .max_rings = [](auto&) { return 2; })
GPUCOLL_ALGORITHM(bruck, build_bruck, "Bruck's algorithm among the nodes, on all rails",
    .patterns = {allgather, reduce_scatter},
    .scope = several_nodes, .family = GPUCOLL_ALGORITHM_LOGARITHMIC,
    .hops = [](auto& s) { return Hops{2 * s.to_rail, s.log_nodes}; },
    .remote_peers = [](auto& s) { return std::min(2 * s.log_nodes, s.nodes - 1); },
    .label = "Bruck", .one_link = true)
GPUCOLL_ALGORITHM(pairwise, build_pairwise, "an exchange with one peer after another",
    .patterns = {exchange, scatter}, .scope = several_nodes, .family = GPUCOLL_ALGORITHM_DIRECT,
    .hops = [](auto&) { return Hops{0, 1}; }, .own_value = GPUCOLL_ALGORITHM_PAIRWISE,
    .local_zero_copy = true, .one_link = true)
GPUCOLL_ALGORITHM(forwarded, build_forwarded, "a pairwise Alltoall whose messages stay on rails",
    .patterns = {exchange}, .scope = several_nodes, .family = GPUCOLL_ALGORITHM_HIERARCHICAL,
    .hops = [](auto& s) { return Hops{s.to_rail, 1}; },
    .remote_peers = [](auto& s) { return s.nodes - 1; },
    .label = "forwarded within the node", .local_zero_copy = true, .one_link = true)
GPUCOLL_ALGORITHM(aggregated, build_aggregated, "Alltoall with one message from a node to a rank",
    .patterns = {exchange}, .scope = several_nodes, .family = GPUCOLL_ALGORITHM_HIERARCHICAL,
    .hops = [](auto& s) { return Hops{s.to_rail, 1}; },
    .remote_peers = [](auto& s) { return (s.nodes - 1) * (2 + (s.widest - 1) / s.rails); },
    .label = "gathered by node", .blocks_in_one_chunk = [](auto& s) { return s.widest; })
GPUCOLL_ALGORITHM(ring, build_ring, "a ring along the node's fastest links",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter, scan},
    .scope = one_node, .family = GPUCOLL_ALGORITHM_RING,
    .hops = [](auto& s) { return Hops{s.passes * (s.ranks - 1), 0}; }, .label = "",
    .graph = Graph::ring, .slices_allreduce = true,
    .lockstep = {allreduce, allgather, reduce_scatter})
GPUCOLL_ALGORITHM(rings, build_rings, "rings through all ranks, each on NICs of its own",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter, scan, exscan},
    .scope = several_nodes, .family = GPUCOLL_ALGORITHM_RING,
    .hops = [](auto& s) { return Hops{s.passes * (s.ranks - s.nodes), s.passes * (s.nodes - 1)}; },
    .remote_peers = [](auto&) { return 2; }, .label = "", .graph = Graph::ring,
    .slices_allreduce = true, .lockstep = {allreduce, allgather, reduce_scatter},
    .max_rings = [](auto& s) { return s.rails; }, .superseded = {.by = Algorithm::hierarchical})
GPUCOLL_ALGORITHM(tree, build_tree, "a binary tree",
    .patterns = {allreduce, reduce, bcast},
    .scope = one_node, .family = GPUCOLL_ALGORITHM_TREE,
    .hops = [](auto& s) { return Hops{s.passes * (ceil_log2(s.ranks + 1) - 1), 0}; },
    .label = "", .graph = Graph::tree)
GPUCOLL_ALGORITHM(nvls, build_nvls, "the NVSwitch reduces and multicasts, through the NVLS buffer",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter},
    .scope = one_node, .family = GPUCOLL_ALGORITHM_NVLS,
    .hops = [](auto& s) { return Hops{s.passes, 0}; }, .label = "",
    .multicasts = true, .slices_allreduce = true,
    .group_per_rank = {allreduce, allgather, reduce_scatter})
GPUCOLL_ALGORITHM(nvls_zero_copy, build_nvls_zero_copy, "NVLS on the application's windows",
    .patterns = {allreduce, allgather, reduce_scatter},
    .scope = one_node, .family = GPUCOLL_ALGORITHM_NVLS,
    .hops = [](auto&) { return Hops{0, 0}; }, .label = "zero-copy",
    .zero_copy = true, .multicasts = true)
GPUCOLL_ALGORITHM(nvls_tree, build_nvls_tree, "NVLS in each node, and trees or a ring on each rail",
    .patterns = {allreduce, reduce, bcast, allgather, reduce_scatter},
    .scope = several_nodes, .family = GPUCOLL_ALGORITHM_NVLS_TREE,
    .hops = [](auto& s) {
      return Hops{s.via_rail, has_shares(s.pattern) ? s.nodes - 1 : s.passes * s.log_nodes}; },
    .remote_peers = [](auto& s) { return std::min(4, s.nodes - 1); }, .label = "",
    .multicasts = true, .on_rails = true, .lockstep = {allgather, reduce_scatter},
    .max_rings = [](auto& s) { return has_shares(s.pattern) ? 1 : 2; })
GPUCOLL_ALGORITHM(chain, build_chain, "a reduction in rank order, for more than 64 ranks",
    .patterns = {allreduce, reduce, reduce_scatter, scan, exscan},
    .scope = several_nodes, .family = GPUCOLL_ALGORITHM_RING,
    .hops = [](auto& s) { return Hops{2 * (s.ranks - s.nodes), 2 * (s.nodes - 1)}; },
    .remote_peers = [](auto&) { return 2; }, .label = "in rank order",
    .order = Order::rank_by_rank, .spans_nodes_only_for_order = true)
GPUCOLL_ALGORITHM(collnet_direct, build_collnet_direct, "another component reduces each rail",
    .patterns = {allreduce}, .scope = several_nodes, .family = GPUCOLL_ALGORITHM_COLLNET_DIRECT,
    .hops = [](auto& s) { return Hops{s.via_rail, 2 * s.log_nodes}; },
    .remote_peers = [](auto&) { return 1; }, .label = "", .collnet = true, .on_rails = true)
GPUCOLL_ALGORITHM(collnet_chain, build_collnet_chain, "another component reduces among the leaders",
    .patterns = {allreduce}, .scope = several_nodes, .family = GPUCOLL_ALGORITHM_COLLNET_CHAIN,
    .hops = [](auto& s) { return Hops{2 * (s.widest - 1), 2 * s.log_nodes}; },
    .remote_peers = [](auto&) { return 1; }, .label = "", .collnet = true)
