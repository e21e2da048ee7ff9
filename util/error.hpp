// The one exception that gpucoll throws. It never crosses a C boundary.
#pragma once

#include <cerrno>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace gpucoll {

/// Its arguments, printed one after another.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

class Error : public std::runtime_error {
 public:
  enum class Kind {
    device,
    system,
    usage,
    argument,
    remote,  ///< another rank has failed, or cannot be reached
  };

  template <class... Parts>
  explicit Error(Kind kind, const Parts&... parts)
      : std::runtime_error(text(parts...)), kind_(kind) {}

  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

inline Error::Kind kind_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->kind() : Error::Kind::system;
}

/// For a system call that has failed.
inline Error failure_of(const char* function, int code = errno) {
  return Error(Error::Kind::system, function, " failed: ", std::generic_category().message(code));
}

}  // namespace gpucoll
