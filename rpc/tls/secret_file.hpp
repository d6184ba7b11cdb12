// A file's contents, kept as a secret.
#pragma once

#include <string_view>

#include "rpc/io/secret.hpp"

namespace nfsrdma::tls {

class SecretFile {
public:
    // It blocks.
    static Result<SecretFile> read(const std::string& name);

    const std::string& name() const { return name_; }
    std::string_view text() const { return {reinterpret_cast<const char*>(memory_.bytes().data()), size_}; }
    bool operator==(const SecretFile& other) const { return text() == other.text(); }

private:
    SecretFile(std::string name, io::Secret memory) : name_(std::move(name)), memory_(std::move(memory)) {}

    std::string name_;
    io::Secret memory_;
    size_t size_ = 0;
};

} // namespace nfsrdma::tls
