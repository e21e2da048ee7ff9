#include "nccl/bootstrap.hpp"

#include <poll.h>
#include <sys/random.h>

#include "util/hash.hpp"

namespace gpucoll::nccl {
namespace {

/// This changes whenever the server's messages do.
constexpr uint64_t kIdMagic = 0x316c6c6f63757067;  // "gpucoll1"
/// A rank that is this late is taken to be absent, unless coll_gpucoll_timeout says otherwise.
constexpr double kStartupSeconds = 1800;
/// After the first meeting, no server answers more ranks than this at once.
constexpr int kFanOut = 16;

/// A rank's connection to a server.
class Connection {
 public:
  /// The server reports a timeout itself, so this end gives it some more time.
  Connection(const Endpoint& server, double timeout, std::stop_token stop)
      : server_(server),
        socket_(socket(server.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
        limit_(timeout + 5),
        stop_(std::move(stop)) {
    if (socket_.get() < 0) throw failure_of("socket");
    if (connect(socket_.get(), &server.any, sizeof server) != 0 && errno != EINPROGRESS)
      fail(errno);
  }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      await(POLLOUT);
      bytes = bytes.subspan(check(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
    }
  }

  Bytes read(size_t count) {
    Bytes bytes(count);
    for (size_t done = 0; done < count;) {
      await(POLLIN);
      done += check(recv(socket_.get(), &bytes[done], count - done, 0));
    }
    return bytes;
  }

 private:
  void await(short event) const {
    constexpr int kTickMilliseconds = 20;
    for (pollfd watched{socket_.get(), event, 0}; poll(&watched, 1, kTickMilliseconds) <= 0;) {
      if (stop_.stop_requested())
        throw Error(Error::Kind::usage, "the communicator has been aborted");
      if (std::chrono::steady_clock::now() - begun_ > limit_) fail(ETIMEDOUT);
    }
  }

  [[nodiscard]] size_t check(ssize_t result) const {
    if (result == 0) fail(ECONNRESET);
    if (result < 0 && errno != EAGAIN && errno != EINTR) fail(errno);
    return std::max<ssize_t>(result, 0);
  }

  [[noreturn]] void fail(int code) const {
    throw Error(Error::Kind::remote,
                "the start-up cannot reach the process at {} ({}). If that process is alive, set "
                "NCCL_SOCKET_IFNAME to a network that joins all hosts.",
                text_of(server_), std::generic_category().message(code));
  }

  const Endpoint server_;
  const Descriptor socket_;
  const std::chrono::steady_clock::time_point begun_ = std::chrono::steady_clock::now();
  const std::chrono::duration<double> limit_;
  const std::stop_token stop_;
};

/// Returns the bytes of all members, one after another.
Bytes meet(const Endpoint& server, Hello hello, const Bytes& own, const std::stop_token& stop) {
  hello.bytes = own.size();
  Bytes request = Writer().value(hello).bytes;
  request.insert(request.end(), own.begin(), own.end());
  Connection connection(server, hello.timeout, stop);
  connection.write(request);
  const auto answer = Reader(connection.read(sizeof(Answer))).value<Answer>();
  if (answer.bytes > UINT32_MAX)
    throw Error(Error::Kind::remote, "the process at {} is not gpucoll's", text_of(server));
  Bytes body = connection.read(answer.bytes);
  Server::get().finish_answers();
  if (answer.failed == 0) return body;
  throw Error(answer.kind, std::string(reinterpret_cast<const char*>(body.data()), body.size()));
}

}  // namespace

ncclUniqueId UniqueId::make() {
  UniqueId id{};
  if (getrandom(&id, sizeof id, 0) != sizeof id) throw failure_of("getrandom");
  id.magic = kIdMagic;
  id.server = Server::get().endpoint();
  Server::get().admit(id.secret);
  ncclUniqueId result{};
  static_assert(sizeof id <= sizeof result);
  std::memcpy(&result, &id, sizeof id);
  return result;
}

UniqueId UniqueId::read(const ncclUniqueId& id) {
  const auto contents = Reader(std::as_bytes(std::span(id.internal))).value<UniqueId>();
  if (contents.magic == kIdMagic) return contents;
  throw Error(Error::Kind::argument,
              "the unique id is not from gpucoll's ncclGetUniqueId. Preload libgpucoll-nccl.so in "
              "all ranks, and in the process that makes the id.");
}

Bootstrap::Bootstrap(const UniqueId& id, int rank, int size, uint64_t host, uint64_t build,
                     const gpucoll_settings& settings, const std::stop_token& stop)
    : hello_{id.secret,
             0,
             rank,
             size,
             0,
             1,
             settings.warn_after,
             settings.timeout > 0 ? settings.timeout : kStartupSeconds,
             0} {
  Server::get().admit(id.secret);
  const Member own{host, build, Server::get().endpoint()};
  const Bytes all = meet(id.server, hello_, Writer().value(own).bytes, stop);
  for (Reader reader(all); std::ssize(members_) < size;) {
    if (members_.emplace_back(reader.value<Member>()).build == members_[0].build) continue;
    throw Error(Error::Kind::usage, "ranks 0 and {} have different builds of gpucoll",
                members_.size() - 1);
  }
}

/// The bytes go up a tree of meetings and then down again. A subtree meets at its first rank.
std::vector<Bytes> Bootstrap::allgather(std::span<const int> ranks, int index, uint64_t tag,
                                        std::span<const std::byte> own,
                                        const std::stop_token& stop) const {
  const auto size = static_cast<int>(ranks.size());
  const auto meet_siblings = [&](int stride, bool upward, const Bytes& bytes) {
    Hello hello = hello_;
    hello.stride = stride;
    hello.first = index - index % (stride * kFanOut);
    hello.index = (index - hello.first) / stride;
    hello.size = std::min(kFanOut, (size - hello.first + stride - 1) / stride);
    hello.tag = mix(mix(tag, hello.first), upward ? stride : -stride);
    return meet(members_[ranks[hello.first]].server, hello, bytes, stop);
  };
  Bytes all = meet_siblings(1, true, Writer().field(own).bytes);
  int stride = 1;
  while (stride * kFanOut < size && index % (stride * kFanOut) == 0)
    all = meet_siblings(stride *= kFanOut, true, all);
  if (stride * kFanOut < size) all = meet_siblings(stride, false, {});
  while (stride > 1) static_cast<void>(meet_siblings(stride /= kFanOut, false, all));

  std::vector<Bytes> result;
  for (Reader reader(all); std::ssize(result) < size;) {
    const std::span field = reader.field();
    result.emplace_back(field.begin(), field.end());
  }
  return result;
}

}  // namespace gpucoll::nccl
