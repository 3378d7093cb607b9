// Fingerprints that are the same on every machine. None of them resists an attacker.
#pragma once

#include <cstdint>
#include <string_view>

namespace stepgraph::trace {

constexpr std::uint64_t hash_seed = 0xcbf29ce484222325;

/// FNV-1a. The trace format's checksum is defined by this function.
constexpr std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t hash = hash_seed) {
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

constexpr std::uint64_t hash_mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash * 0xff51afd7ed558ccd + value + 1) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 32);
}

}  // namespace stepgraph::trace
