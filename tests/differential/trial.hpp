// Makes calls on both mounts, in a new folder of each, and notes where they differ.
#pragma once

#include "tests/differential/side.hpp"

namespace nfsrdma::differential {

enum class Effect {
    none,
    state, // data, descriptors, locks: what the tree's outline does not show
    tree,
};

// It names files by path and slot alone, so it can be made again in another trial.
struct Call {
    size_t user = root;
    std::string kind;
    std::string arguments;
    Effect effect = Effect::none;
    Actor::Work work;

    std::string text() const;
};

struct Difference {
    std::string kind;
    std::string call;
    Outcome ours;
    Outcome kernels;
    Mismatch mismatch;
    size_t calls_made = 0;
    bool follows_silly_rename = false; // in the same episode, on the kernel's side

    // The same for differences that probably have one cause.
    std::string signature() const;
};

struct Sides {
    Side ours;
    Side kernels;
};

struct Setting {
    mode_t folder_mode = 0777;
    bool has_acls = false;
};

struct Record {
    Setting setting;
    std::vector<Call> calls;
    std::vector<bool> successes;
    std::vector<Difference> differences;
};

class Trial {
public:
    Trial(Sides& sides, Setting setting, bool tells);

    // True if it succeeded on both. Does nothing once the sides have parted.
    bool make(const Call& call);
    // After a difference that may have changed one side alone.
    bool have_parted() const { return have_parted_; }
    size_t calls_made() const { return record_.calls.size(); }
    // Closes everything, compares the trees in full, and removes them.
    Record finish();

private:
    std::pair<Outcome, Outcome> on_both(const Call& call);
    bool agree(const std::string& kind, const std::string& call, const Outcome& ours, const Outcome& kernels);
    void compare_trees(const std::string& kind, const std::string& call, bool in_full);
    void close_everything();
    void compare_silly_names();

    Sides& sides_;
    bool tells_;
    bool have_parted_ = false;
    Record record_;
};

} // namespace nfsrdma::differential
