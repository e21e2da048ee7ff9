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

/// A one-byte message, with room for a descriptor and the sender's credentials.
struct FdMessage {
  explicit FdMessage(const IpcHandle& peer) : name(peer) {}
  FdMessage(const FdMessage&) = delete;
  FdMessage& operator=(const FdMessage&) = delete;

  IpcHandle name;
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))] = {};
  msghdr header{name.data(), kNameBytes, &data, 1, control, sizeof control, 0};
};

}  // namespace

FdSocket::FdSocket()
    : socket_(check(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket")) {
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

void FdSocket::send(const IpcHandle& receiver, const Descriptor& descriptor) const {
  const int number = descriptor.get();
  FdMessage message(receiver);
  message.header.msg_controllen = CMSG_SPACE(sizeof number);
  cmsghdr* part = CMSG_FIRSTHDR(&message.header);
  part->cmsg_len = CMSG_LEN(sizeof number);
  part->cmsg_level = SOL_SOCKET;
  part->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(part), &number, sizeof number);
  check(sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL), "sendmsg");
}

Descriptor FdSocket::receive(const IpcHandle& sender) const {
  for (;;) {
    FdMessage message({});
    check(recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC), "recvmsg");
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
    if (message.name == sender && credentials.uid == geteuid() && descriptors.size() == 1) {
      return std::move(descriptors[0]);
    }
  }
}

}  // namespace gpucoll
