#include "util/json_file.hpp"

#include <strings.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

namespace gpucoll {

Field Field::operator[](const std::string& key) const {
  require(value.contains(key), "lacks {}", Json(key).dump());
  return {value[key], path.empty() ? key : fmt::format("{}.{}", path, key)};
}

void Field::allow(const std::set<std::string>& keys) const {
  require(value.is_object(), "must be an object");
  for (const auto& item : value.items()) {
    require(keys.contains(item.key()), "has the unknown key {}. It takes {}",
            Json(item.key()).dump(), Json(keys).dump());
  }
}

int64_t Field::number(int64_t minimum, int64_t limit) const {
  require(value.is_number() && value >= minimum && value <= limit && value == value.get<int64_t>(),
          "must be a whole number from {} to {}", minimum, limit);
  return value;
}

std::string Field::name() const {
  const std::string typed = value.is_string() ? value.get<std::string>() : "";
  const size_t first = typed.find_first_not_of(" \t");
  require(first != std::string::npos, "must be a name in quotes");
  return typed.substr(first, typed.find_last_not_of(" \t") + 1 - first);
}

int Field::choice(std::span<const char* const> names) const {
  const std::string typed = name();
  const auto found = std::ranges::find_if(
      names, [&](const char* known) { return strcasecmp(known, typed.c_str()) == 0; });
  require(found != names.end(), "is {}, and must be one of {}", value.dump(),
          Json(std::vector<std::string>(names.begin(), names.end())).dump());
  return static_cast<int>(found - names.begin());
}

std::vector<Field> Field::list(const char* key, size_t limit) const {
  std::vector<Field> fields;
  if (!has(key)) return fields;
  const Field all = (*this)[key];
  all.require(all.value.is_array() && all.value.size() <= limit, "must be a list of up to {}",
              limit);
  for (const Json& item : all.value)
    fields.push_back({item, fmt::format("{}[{}]", all.path, fields.size())});
  return fields;
}

void read_json_file(const char* kind, const std::string& path, int version,
                    const std::function<void(const Field&)>& read) {
  constexpr size_t kMaxBytes = 1 << 20;
  const auto fail = [&](const auto& cause) {
    return Error(Error::Kind::usage, "the {} file {} cannot be used: {}", kind, path, cause);
  };
  std::ifstream stream(path, std::ios::binary);
  std::string contents(kMaxBytes + 1, '\0');
  contents.resize(stream.read(contents.data(), std::ssize(contents)).gcount());
  if (contents.size() > kMaxBytes) throw fail("it is larger than 1 MiB");
  if (!stream.eof()) throw fail(std::strerror(errno));
  if (contents.find('\0') != std::string::npos) throw fail("it is not UTF-8 text");
  try {
    const Json json = Json::parse(contents, nullptr, true, true);
    const Field file{json, ""};
    file.require(json.is_object(), "must be an object");
    const int64_t found = file["version"].number(1, INT32_MAX);
    file.require(found <= version, "has version {}, which needs a later gpucoll", found);
    read(file);
  } catch (const Json::exception& error) {
    throw fail(std::strchr(error.what(), ' ') + 1);  // skips the exception's id
  } catch (const Error& error) {
    throw fail(error.what());
  }
}

void write_json_file(const char* kind, const std::string& path, const std::string& contents) {
  const std::string temporary = fmt::format("{}.{}", path, getpid());
  if (!(std::ofstream(temporary) << contents << std::endl) ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string cause = std::strerror(errno);
    std::remove(temporary.c_str());
    throw Error(Error::Kind::usage, "the {} cannot be saved to {}: {}", kind, path, cause);
  }
}

}  // namespace gpucoll
