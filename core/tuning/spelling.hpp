// Parses the words, numbers and durations that users type. Nothing here uses the locale or throws.
#pragma once

#include <optional>
#include <string_view>

namespace gpucoll::spelling {

/// The text without the blanks and the pair of quotes around it. Open MPI leaves quotes and a
/// carriage return in the values of its configuration files.
std::string_view unwrap(std::string_view typed);

/// The text up to a `#` that begins a word. Open MPI leaves such comments in the values too.
std::string_view without_comment(std::string_view typed);

/// Whether the text is one of the words in a list with spaces between them. Case is ignored, and so
/// are underscores, hyphens and spaces inside a word: "NVLSTree" is "nvls_tree".
bool is_among(std::string_view typed, std::string_view words);

/// A finite number, such as "4", "+0.5", "1e3" or "0x6a".
std::optional<double> number(std::string_view typed);

/// A number with or without a unit of time, as a multiple of `unit_seconds`, which is also the unit
/// of a bare number.
std::optional<double> duration(std::string_view typed, double unit_seconds);

/// The Levenshtein distance between two names, ignoring case.
int edits_between(std::string_view typed, std::string_view name);

}  // namespace gpucoll::spelling
