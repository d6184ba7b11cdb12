// The file that a copy is written to: a temporary one that then takes the name, or the one that has it.
#pragma once

#include "cli/acl.hpp"
#include "cli/temporary.hpp"

namespace nfsrdma::cli {

class Destination {
public:
    explicit Destination(Place place) : place_(std::move(place)) {}

    struct Manner {
        bool force = false;
        // It must not be emptied then.
        bool may_be_the_source = false;
        // It is to get a mode under which the entries of its old ACL would count.
        bool must_lose_its_acl = false;
    };

    // One of these two comes first, and leaves an empty file unless that may be the source.
    void create(uint32_t mode);
    // For a regular file, which keeps its owner, mode, ACL, extended attributes and other names. Only
    // `force` gives those up, for a file that cannot be written, and `must_lose_its_acl` what cannot be seen.
    void replace(const Attributes& old, Manner manner);

    File& file() const { return *file_; }
    bool is_in_place() const { return !temporary_; }
    const Place& current_place() const { return temporary_ ? temporary_->place() : place_; }
    // Keeps others out until publish(), if that is allowed.
    void make_private() const;
    void set_rights(const Acl& acl, uint32_t mode);
    // False if it may not, and the name has been taken since create().
    bool publish(bool may_replace);

    // Names the file that the user asked for, and says what has become of it.
    Failure reworded(const Failure& failure) const;

private:
    bool create_successor(const Attributes& old);
    bool create_without_acl(const Attributes& old);
    bool take_over(const Attributes& old, const Xattrs& xattrs) const;
    void overwrite();
    void replace_by_force(const Attributes& old);

    Place place_;
    Manner manner_;
    std::optional<Temporary> temporary_;
    std::unique_ptr<File> file_; // after the temporary name, so that it is closed before that is removed
    std::optional<uint32_t> final_mode_;
};

} // namespace nfsrdma::cli
