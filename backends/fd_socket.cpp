#include "backends/fd_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "util/error.hpp"

namespace gpucoll {
namespace {

/// Linux names an autobound socket with a zero byte and five hexadecimal digits.
constexpr socklen_t kNameBytes = sizeof(sa_family_t) + 6;

int check(ssize_t result, const char* function) {
  if (result >= 0) return static_cast<int>(result);
  throw failure_of(function);
}

/// A socket with a timeout does not restart a call that a signal has interrupted.
template <class Call>
ssize_t without_interruption(Call call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// One byte and the data, with room for a descriptor and the sender's credentials.
struct FdMessage {
  FdMessage(const IpcHandle& peer, std::span<const std::byte> data) : name(peer) {
    parts[1] = {const_cast<std::byte*>(data.data()), data.size()};
  }
  FdMessage(const FdMessage&) = delete;
  FdMessage& operator=(const FdMessage&) = delete;

  IpcHandle name;
  char byte = 0;
  iovec parts[2] = {{&byte, 1}, {}};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))] = {};
  msghdr header{name.data(), kNameBytes, parts, 2, control, sizeof control, 0};
};

}  // namespace

FdSocket::FdSocket(std::chrono::seconds timeout)
    : socket_(check(
          socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | (timeout.count() > 0 ? 0 : SOCK_NONBLOCK), 0),
          "socket")) {
  const timeval limit{timeout.count(), 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    check(setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof limit), "setsockopt");
  const int on = 1;
  const sockaddr unnamed{AF_UNIX, {}};
  check(setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on), "setsockopt");
  check(bind(socket_.get(), &unnamed, sizeof unnamed.sa_family), "bind");
}

IpcHandle FdSocket::address() const {
  IpcHandle name{};
  socklen_t bytes = kNameBytes;
  check(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(name.data()), &bytes),
        "getsockname");
  return name;
}

void FdSocket::send(const IpcHandle& receiver, const Descriptor& descriptor,
                    std::span<const std::byte> data) const {
  const int number = descriptor.get();
  FdMessage message(receiver, data);
  message.header.msg_controllen = CMSG_SPACE(sizeof number);
  cmsghdr* part = CMSG_FIRSTHDR(&message.header);
  part->cmsg_len = CMSG_LEN(sizeof number);
  part->cmsg_level = SOL_SOCKET;
  part->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(part), &number, sizeof number);
  if (number < 0) message.header.msg_controllen = 0;
  check(without_interruption([&] { return sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL); }),
        "sendmsg");
}

FdSocket::Envelope FdSocket::receive_any(std::span<std::byte> data) const {
  for (;;) {
    FdMessage message({}, data);
    const size_t bytes = check(without_interruption([&] {
                                 return recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC);
                               }),
                               "recvmsg");
    std::vector<Descriptor> descriptors;
    ucred credentials{0, ~geteuid(), 0};
    for (cmsghdr* part = CMSG_FIRSTHDR(&message.header); part != nullptr;
         part = CMSG_NXTHDR(&message.header, part)) {
      if (part->cmsg_type == SCM_CREDENTIALS) {
        std::memcpy(&credentials, CMSG_DATA(part), sizeof credentials);
      } else if (part->cmsg_type == SCM_RIGHTS) {
        const std::span numbers(reinterpret_cast<const int*>(CMSG_DATA(part)),
                                (part->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        for (const int number : numbers) descriptors.emplace_back(number);
      }
    }
    if (credentials.uid != geteuid() || bytes != 1 + data.size()) continue;
    return {message.name, descriptors.size() == 1 ? std::move(descriptors[0]) : Descriptor(-1)};
  }
}

Descriptor FdSocket::receive(const IpcHandle& sender, std::span<std::byte> data) const {
  for (;;) {
    Envelope envelope = receive_any(data);
    if (envelope.sender == sender) return std::move(envelope.descriptor);
  }
}

}  // namespace gpucoll
