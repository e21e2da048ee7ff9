// The one exception that gpucoll throws. It never crosses a C boundary.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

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

}  // namespace gpucoll
