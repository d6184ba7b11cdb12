// What a call gave, in a form that is the same for any two right clients.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace nfsrdma::differential {

// The value of a fact that NFS does not promise at this moment. It agrees with any other.
inline constexpr const char* unknown = "?";

struct Outcome {
    int error = 0;
    std::vector<std::pair<std::string, std::string>> facts;

    Outcome& with(std::string name, std::string value);
    Outcome& with(std::string name, long long number);
    Outcome& whether(std::string name, bool holds);
    std::string fact(const std::string& name) const;
    // "ok", or the errno's name.
    std::string verdict() const;
    std::string text() const;
};

// These take a system call's result, and read errno if it is negative.
Outcome status_of(long result);
Outcome count_of(long result);

struct Mismatch {
    std::string fact;   // empty if the errors differ
    std::string detail; // where long values part
};

std::optional<Mismatch> compare(const Outcome& ours, const Outcome& kernels);

// Short and printable, whatever the bytes.
std::string shown(const std::string& value);

} // namespace nfsrdma::differential
