// The file that a copy is written to: a temporary one that then takes the name, or the one that has it.
#pragma once

#include "lib/cli/temporary.hpp"

namespace nfsrdma::cli {

class Destination {
public:
    // `last_check` runs once a file is open to be written in place, and throws if it must not be emptied.
    Destination(Place place, std::function<void()> last_check)
        : place_(std::move(place)), last_check_(std::move(last_check)) {}

    // One of these two comes first, and leaves an empty file.
    void create(uint32_t mode);
    // For a regular file, which keeps its owner, mode, ACL, extended attributes and other names. Only
    // `force` gives those up, for a file that cannot be written.
    void replace(const Attributes& old, bool force);

    File& file() const { return *file_; }
    // Keeps others out until publish(), if that is allowed.
    void make_private() const;
    void set_final_mode(uint32_t mode) { final_mode_ = mode; }
    void publish();

    // Names the file that the user asked for, and says what has become of it.
    Failure reworded(const Failure& failure) const;

private:
    bool create_successor(const Attributes& old);
    bool take_over(const Attributes& old, const Xattrs& xattrs) const;
    void overwrite();
    void replace_by_force(const Attributes& old);

    Place place_;
    std::function<void()> last_check_;
    std::optional<Temporary> temporary_;
    std::unique_ptr<File> file_; // after the temporary name, so that it is closed before that is removed
    std::optional<uint32_t> final_mode_;
};

} // namespace nfsrdma::cli
