// What the calls of nfsrdma.hpp take and give. Include that, and not this. SPDX-License-Identifier: MIT
#pragma once

#include <nfsrdma/nfsrdma.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

// clang-format off: a function to a line.
// The inline namespace keeps these symbols apart from the library's own, which have some of the same names.
namespace nfsrdma::inline v1 {

using Attributes = nfsrdma_attributes;
using Space = nfsrdma_space;
using Time = nfsrdma_time;
using WholeFile = nfsrdma_whole_file;
using Range = nfsrdma_range;
using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;
using Vectors = std::span<const iovec>;

struct Lock {
    int type = 0; // F_RDLCK, F_WRLCK or F_UNLCK
    uint64_t offset = 0;
    uint64_t length = 0;
};

struct Entry {
    std::string name;
    uint64_t fileid = 0;
    std::optional<Attributes> attributes;
};

struct Export {
    std::string path;
    std::vector<std::string> clients;
};

struct Error {
    int code = 0; // a positive errno
    std::string message;
};

// A value or an Error. Asking for the one that it lacks is an error of the program, as with std::get.
template <class T = void>
class [[nodiscard]] Result {
    using Value = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

public:
    Result() requires std::is_void_v<T> = default;
    Result(Value value) : outcome_(std::move(value)) {}
    Result(Error error) : outcome_(std::move(error)) {}

    explicit operator bool() const noexcept { return outcome_.index() == 0; }
    Value& operator*() & { return std::get<0>(outcome_); }
    const Value& operator*() const& { return std::get<0>(outcome_); }
    Value operator*() && { return std::get<0>(std::move(outcome_)); }
    Value* operator->() { return &std::get<0>(outcome_); }
    const Value* operator->() const { return &std::get<0>(outcome_); }
    const Error& error() const { return std::get<1>(outcome_); }

private:
    std::variant<Value, Error> outcome_;
};

inline constexpr std::chrono::milliseconds forever{-1};

} // namespace nfsrdma::inline v1
