// A file's contents, in memory that neither a core file nor a forked child gets.
#pragma once

#include <string_view>

#include "rpc/io/result.hpp"

namespace nfsrdma::tls {

class SecretFile {
public:
    // It blocks.
    static Result<SecretFile> read(const std::string& name);

    const std::string& name() const { return name_; }
    std::string_view text() const { return {memory_.get(), size_}; }
    bool operator==(const SecretFile& other) const { return text() == other.text(); }

private:
    struct Unmap {
        size_t size;
        void operator()(char* memory) const;
    };

    SecretFile(std::string name, char* memory, size_t room)
        : name_(std::move(name)), memory_(memory, Unmap{room}) {}

    std::string name_;
    std::unique_ptr<char, Unmap> memory_;
    size_t size_ = 0;
};

} // namespace nfsrdma::tls
