#include "nccl/server.hpp"

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>

#include "nccl/config.hpp"
#include "util/thread.hpp"

namespace gpucoll::nccl {
namespace {

/// A visitor that has shown no secret by then is dropped.
constexpr std::chrono::seconds kTimeForHello(60);

std::shared_ptr<const Bytes> make_answer(std::span<const std::byte> body,
                                         std::optional<Error::Kind> error = std::nullopt) {
  Bytes bytes =
      Writer().value(Answer{body.size(), error ? 1 : 0, error.value_or(Error::Kind{})}).bytes;
  bytes.insert(bytes.end(), body.begin(), body.end());
  return std::make_shared<const Bytes>(std::move(bytes));
}

std::shared_ptr<const Bytes> make_refusal(Error::Kind kind, const std::string& cause) {
  return make_answer(std::as_bytes(std::span(cause)), kind);
}

int rank_in(const Hello& hello, int index) { return hello.first + index * hello.stride; }

bool would_block() { return errno == EAGAIN || errno == EINTR; }

/// All ranks of a job connect at once, which may be more than the usual limit of 1,024 files.
bool raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur == limit.rlim_max) return false;
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

}  // namespace

Server& Server::get() {
  static std::mutex mutex;
  static Server* server = nullptr;
  const std::lock_guard lock(mutex);
  if (server == nullptr || server->process_ != getpid()) server = new Server;
  return *server;
}

Server::Server()
    : endpoint_(choose_interfaces()[0].address),
      listener_(socket(endpoint_.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  socklen_t bytes = sizeof endpoint_;
  if (listener_.get() < 0) throw failure_of("socket");
  if (bind(listener_.get(), &endpoint_.any, bytes) != 0) throw failure_of("bind");
  if (listen(listener_.get(), INT_MAX) != 0) throw failure_of("listen");
  if (getsockname(listener_.get(), &endpoint_.any, &bytes) != 0) throw failure_of("getsockname");
  start_thread("gpucoll server", [this] { run(); }).detach();
}

void Server::admit(const Secret& secret) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(secrets_, secret) == 0) secrets_.push_back(secret);
}

void Server::run() {
  constexpr int kTickMilliseconds = 100;
  for (std::vector<pollfd> watched;; watched.clear()) {
    watched.push_back({listener_.get(), POLLIN, 0});
    for (const Visitor& visitor : visitors_)
      watched.push_back(
          {visitor.socket.get(), static_cast<short>(visitor.answer ? POLLOUT : POLLIN), 0});
    poll(watched.data(), watched.size(), visitors_.empty() ? -1 : kTickMilliseconds);

    const std::lock_guard lock(mutex_);
    for (size_t i = 0; Visitor & visitor : visitors_) {
      if (watched[++i].revents != 0) visitor.answer ? send(visitor) : receive(visitor);
      if (!visitor.hello && Clock::now() - visitor.arrived > kTimeForHello) visitor.is_over = true;
    }
    for (auto& [key, meeting] : meetings_) watch(meeting);
    std::erase_if(visitors_, [](const Visitor& visitor) { return visitor.is_over; });
    if (watched[0].revents != 0) accept_visitors();
  }
}

void Server::accept_visitors() {
  for (int socket = 0;
       (socket = accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
    visitors_.push_back({Descriptor(socket)});
  if (would_block() || (errno == EMFILE && raise_file_limit())) return;
  // The process lacks descriptors or memory. The pause keeps the thread from spinning meanwhile.
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Server::receive(Visitor& visitor) {
  if (visitor.is_member) {
    // A member sends nothing more, so its connection has closed.
    const Hello& hello = *visitor.hello;
    return fail(meetings_.at({hello.secret, hello.tag}), Error::Kind::remote,
                fmt::format("rank {} has died or aborted during the start-up",
                            rank_in(hello, hello.index)));
  }
  Bytes& received = visitor.received;
  const ssize_t bytes =
      recv(visitor.socket.get(), &received[visitor.done], received.size() - visitor.done, 0);
  visitor.is_over = bytes == 0 || (bytes < 0 && !would_block());
  visitor.done += std::max<ssize_t>(bytes, 0);
  if (visitor.done < received.size()) return;
  if (!visitor.hello) {
    const auto hello = Reader(received).value<Hello>();
    // The time that this comparison takes does not tell how much of a guess is right.
    const auto is_shown = [&](const Secret& secret) {
      return ((secret[0] ^ hello.secret[0]) | (secret[1] ^ hello.secret[1])) == 0;
    };
    if (std::ranges::none_of(secrets_, is_shown)) {
      return send(visitor, make_refusal(Error::Kind::argument,
                                        "the process at the unique id's address does not know its "
                                        "secret. The id is corrupt, or is from an earlier job"));
    }
    visitor.hello = hello;
    visitor.done = 0;
    received.resize(hello.bytes);
    if (!received.empty()) return;
  }
  join(visitor);
}

void Server::join(Visitor& visitor) {
  const Hello& hello = *visitor.hello;
  const Key key(hello.secret, hello.tag);
  Meeting& meeting = meetings_.try_emplace(key, Meeting{hello}).first->second;
  const int rank = rank_in(hello, hello.index);
  if (!meeting.refusal && hello.size != meeting.first.size) {
    fail(meeting, Error::Kind::usage,
         fmt::format("the ranks disagree on the size: rank {} gives {}, and rank {} gives {}",
                     rank_in(meeting.first, meeting.first.index), meeting.first.size, rank,
                     hello.size));
  } else if (meeting.members.contains(hello.index)) {
    fail(meeting, Error::Kind::usage, fmt::format("two callers claim to be rank {}", rank));
  }
  if (meeting.refusal) return send(visitor, meeting.refusal);
  meeting.members[hello.index] = &visitor;
  visitor.is_member = true;
  if (std::ssize(meeting.members) < hello.size) return;

  Bytes all;
  for (const auto& [index, member] : meeting.members)
    all.insert(all.end(), member->received.begin(), member->received.end());
  const std::shared_ptr answer = make_answer(all);
  for (const auto& [index, member] : std::exchange(meeting.members, {})) send(*member, answer);
  if (hello.tag != 0) return void(meetings_.erase(key));
  meeting.refusal =
      make_refusal(Error::Kind::usage,
                   fmt::format("the unique id has been used already, for a communicator of size {}",
                               hello.size));
}

void Server::fail(Meeting& meeting, Error::Kind kind, const std::string& cause) {
  meeting.refusal = make_refusal(kind, cause);
  for (const auto& [index, member] : std::exchange(meeting.members, {}))
    send(*member, meeting.refusal);
}

void Server::watch(Meeting& meeting) {
  constexpr int kMostNamed = 16;
  if (meeting.refusal) return;
  Hello& first = meeting.first;
  const double waited = std::chrono::duration<double>(Clock::now() - meeting.begun).count();
  const auto describe = [&](double seconds) {
    const auto absent = first.size - std::ssize(meeting.members);
    std::string text = fmt::format("the start-up of a communicator has waited {:g} s for rank{}",
                                   seconds, absent > 1 ? "s" : "");
    for (int index = 0, named = 0; index < first.size && named < kMostNamed; ++index) {
      if (!meeting.members.contains(index))
        text += fmt::format("{} {}", named++ > 0 ? "," : "", rank_in(first, index));
    }
    return absent > kMostNamed ? fmt::format("{} and {} more", text, absent - kMostNamed) : text;
  };
  if (waited >= first.timeout) {
    fail(meeting, Error::Kind::remote, "timeout: " + describe(first.timeout));
  } else if (first.warn_after > 0 && waited >= first.warn_after) {
    print_line(describe(std::exchange(first.warn_after, 0)).c_str());
  }
}

/// Begins to send an answer, or goes on with the one that has begun.
void Server::send(Visitor& visitor, std::shared_ptr<const Bytes> answer) {
  if (answer) {
    visitor.answer = std::move(answer);
    visitor.done = 0;
  }
  const std::span rest = std::span(*visitor.answer).subspan(visitor.done);
  const ssize_t bytes = ::send(visitor.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  visitor.done += std::max<ssize_t>(bytes, 0);
  visitor.is_over = bytes < 0 ? !would_block() : visitor.done == visitor.answer->size();
}

}  // namespace gpucoll::nccl
