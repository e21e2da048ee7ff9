// A Graphviz picture of a node's links, and of the rings and trees that a job's plans form on them.

#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <set>
#include <utility>

#include "tools/info/commands.hpp"

namespace gpucoll::info {
namespace {

constexpr const char* kGpuColor = "#cde8b5";
constexpr const char* kNicColor = "#c5dcf5";
constexpr const char* kSwitchColor = "#eeeeee";
constexpr std::array kEdgeColors = {"#0072b2", "#d55e00"};
/// A picture of more nodes would be too small to read.
constexpr int kMaxNodes = 16;

/// The sender and receiver of each FIFO in one ring or tree of a plan whose root is rank 0.
std::set<std::pair<int, int>> edges_of(Builder* build, Pattern pattern, int size,
                                       std::span<const int> ring = {}, int ring_count = 1,
                                       int ring_index = 0) {
  const Block block{0, kMiB, 0};
  std::set<std::pair<int, int>> edges;
  Task task{pattern, 0, size, 0, {{&block, 1}, {&block, 1}}};
  task.ring = ring;
  task.ring_count = ring_count;
  for (task.rank = 0; task.rank < task.size; ++task.rank) {
    Plan plan;
    build(task, plan);
    for (const Step& step : plan.steps) {
      for (const Operand& to : plan.destinations(step)) {
        if (to.is_fifo() && step.channel_group == ring_index) edges.emplace(task.rank, to.rank);
      }
    }
  }
  return edges;
}

class Picture {
 public:
  Picture(const Machine& machine, const Job& job) : machine_(machine), job_(job) {
    out_ << "digraph gpucoll {\n  graph [fontname=Helvetica, fontsize=16, packmode=array_u1, "
            "pack=24, pad=0.2, nodesep=0.2, ranksep=0.4]\n"
         << "  node [fontname=Helvetica, fontsize=12, shape=box, style=\"rounded,filled\"]\n"
         << "  edge [fontname=Helvetica, fontsize=10]\n";
    panel("Links in a node", [&] { links(); });
    const int ranks = job.cluster().widest();
    if (ranks > 1) {
      ring("Ring in a node", ranks, job.node_map().ring(), &Picture::rank);
      panel("Tree in a node",
            [&] { arrows(edges_of(build_tree, Pattern::bcast, ranks), &Picture::rank, 0); });
    }
    if (job.cluster().nodes() > 1) among_nodes();
    out_ << "}\n";
  }

  [[nodiscard]] std::string source() const { return out_.str(); }

 private:
  using Vertex = std::string (Picture::*)(int);

  template <class Fill>
  void panel(const std::string& title, Fill fill) {
    ++panels_;
    out_ << "  subgraph cluster_" << panels_ << " {\n    label=" << std::quoted(title)
         << "; color=gray; sortv=" << panels_ << '\n';
    fill();
    out_ << "  }\n";
  }

  /// Returns the vertex's name, and declares the vertex if it is new to this panel.
  std::string vertex(const std::string& key, const std::string& label, const char* color) {
    const auto [entry, fresh] =
        names_.try_emplace({panels_, key}, fmt::format("v{}", names_.size()));
    if (fresh)
      out_ << "    " << entry->second << " [label=" << std::quoted(label) << ", fillcolor=\""
           << color << "\"]\n";
    return entry->second;
  }

  void wire(const std::string& from, const std::string& to, const std::string& style = "") {
    if (wires_.emplace(from, to).second)
      out_ << "    " << from << " -> " << to << " [dir=none" << style << "]\n";
  }

  /// Connects a GPU or NIC to its NUMA node, through its PCIe switch if it shares one.
  void attach(const std::string& name, const Topology::Part& part) {
    const auto shares = [&](const Topology::Part& other) {
      return &other != &part && other.bridges.size() > 1 && part.bridges.size() > 1 &&
             std::equal(part.bridges.begin(), part.bridges.begin() + 2, other.bridges.begin());
    };
    std::string above =
        vertex(fmt::format("numa {}", part.numa),
               part.numa < 0 ? "CPU" : fmt::format("CPU, NUMA node {}", part.numa), "white");
    if (std::ranges::any_of(machine_.topology.gpus, shares) ||
        std::ranges::any_of(machine_.topology.nics, shares)) {
      const std::string bridge =
          vertex(fmt::format("switch {}/{}", part.bridges[0], part.bridges[1]), "PCIe switch",
                 kSwitchColor);
      wire(std::exchange(above, bridge), bridge);
    }
    wire(above, name);
  }

  std::string gpu(const Site& site) {
    const auto found = std::ranges::find(machine_.gpus, site.pci,
                                         [](const Machine::Gpu& each) { return each.site.pci; });
    return found == machine_.gpus.end() ? "hidden GPU"
                                        : fmt::format("GPU {}", found->device.ordinal);
  }

  void links() {
    const Topology& topology = machine_.topology;
    const std::string nvlink = ", color=\"#009e73\", penwidth=2";
    const auto declare = [&](const Topology::Part& part) {
      return vertex(
          part.name,
          fmt::format("{}\n{}", gpu(part.site()), part.name.substr(part.name.find(':') + 1)),
          kGpuColor);
    };
    for (const Topology::Part& part : topology.gpus) attach(declare(part), part);
    for (const Topology::Part& nic : topology.nics)
      attach(vertex("nic " + nic.name, "NIC\n" + nic.name, kNicColor), nic);
    for (const Topology::Part& part : topology.gpus) {
      if (part.nvswitch_links > 0) {
        wire(
            declare(part),
            vertex("nvswitch", fmt::format("NVSwitch, {} NVLinks to each GPU", part.nvswitch_links),
                   kSwitchColor),
            nvlink);
      }
      for (const Topology::Part& peer : topology.gpus) {
        const auto count = std::max(std::ranges::count(part.nvlinks, peer.site().pci),
                                    std::ranges::count(peer.nvlinks, part.site().pci));
        if (count == 0 || &peer <= &part) continue;
        const std::string bundle =
            vertex(part.name + peer.name, fmt::format("{} NVLink{}", count, count > 1 ? "s" : ""),
                   "white");
        wire(declare(part), bundle, nvlink);
        wire(declare(peer), bundle, nvlink);
      }
    }
    // A virtual machine may hide its GPUs from hwloc.
    for (const Machine::Gpu& each : machine_.gpus) {
      if (topology.find_gpu(each.site.pci) == nullptr)
        attach(declare({pci_text(each.site.pci)}), {});
    }
  }

  std::string rank(int index) {
    return vertex(fmt::to_string(index),
                  fmt::format("rank {}\n{}", index, gpu(job_.node_map().peer_info(index)->site)),
                  kGpuColor);
  }

  std::string node(int index) {
    return vertex(fmt::to_string(index), fmt::format("node {}", index), kNicColor);
  }

  void arrows(const std::set<std::pair<int, int>>& edges, Vertex declare, int color) {
    for (const auto& [from, to] : edges) {
      const std::string tail = (this->*declare)(from);
      out_ << fmt::format("    {} -> {} [color=\"{}\", penwidth=1.5]\n", tail, (this->*declare)(to),
                          kEdgeColors.at(color));
    }
  }

  /// Draws a ring as a row, with the closing edge as an arc.
  void ring(const std::string& title, int size, std::span<const int> order, Vertex declare) {
    panel(title, [&] {
      out_ << "    { rank=same\n";
      std::set edges = edges_of(build_ring, Pattern::allreduce, size, order);
      const auto back = edges.extract(std::ranges::find(edges, 0, &std::pair<int, int>::second));
      arrows(edges, declare, 0);
      out_ << "    edge [constraint=false]\n";
      arrows({back.value()}, declare, 0);
      out_ << "    }\n";
    });
  }

  void among_nodes() {
    const int nodes = std::min(job_.cluster().nodes(), kMaxNodes);
    const std::string which =
        nodes < job_.cluster().nodes()
            ? fmt::format(", drawn for {} nodes in place of {}", nodes, job_.cluster().nodes())
            : "";
    ring("Ring on each rail" + which, nodes, {}, &Picture::node);
    for (const int tree : {0, 1}) {
      const std::set edges = edges_of(build_double_tree, Pattern::bcast, nodes, {}, 2, tree);
      panel(fmt::format("{} tree on each rail{}", tree == 0 ? "First" : "Second", which),
            [&] { arrows(edges, &Picture::node, tree); });
    }
  }

  const Machine& machine_;
  const Job& job_;
  std::ostringstream out_;
  int panels_ = 0;
  std::map<std::pair<int, std::string>, std::string> names_;
  std::set<std::pair<std::string, std::string>> wires_;
};

/// The path reaches `dot` through an environment variable, so that the shell does not interpret it.
void render(const std::string& source, const std::string& format, const std::string& path) {
  constexpr int kNotFound = 127;
  setenv("GPUCOLL_PICTURE", path.c_str(), 1);
  std::signal(SIGPIPE, SIG_IGN);
  FILE* dot = popen(fmt::format("exec dot -T{} -o\"$GPUCOLL_PICTURE\"", format).c_str(), "w");
  if (dot == nullptr) throw std::system_error(errno, std::generic_category(), "cannot run dot");
  std::fputs(source.c_str(), dot);
  const int status = pclose(dot);
  if (status == 0) return;
  throw Error(Error::Kind::usage,
              WEXITSTATUS(status) == kNotFound
                  ? "dot is missing. Install the package graphviz, or ask for a .dot file."
                  : "dot cannot write " + path);
}

}  // namespace

void draw(const Machine& machine, const Job& job, const std::string& path) {
  std::string ending = std::filesystem::path(path).extension();
  std::ranges::transform(ending, ending.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  const std::string source = Picture(machine, job).source();
  if (ending == ".svg" || ending == ".png" || ending == ".pdf")
    return render(source, ending.substr(1), path);
  if (ending != ".dot" && ending != ".gv")
    throw Error(Error::Kind::usage, "{} must end in .dot, .svg, .png or .pdf", path);
  if (!(std::ofstream(path) << source << std::flush))
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

}  // namespace gpucoll::info
