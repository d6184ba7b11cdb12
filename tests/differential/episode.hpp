// One seed's random calls, aimed by what the kernel's side holds so that most of them succeed.
#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "tests/differential/families.hpp"
#include "tests/differential/trial.hpp"
#include "tests/simulation/dice.hpp"

namespace nfsrdma::differential {

struct Plan {
    size_t length = 200;
    Families left_out;
    bool is_version_4 = false;
};

// How a call names a file.
struct Place {
    std::string path;
    std::optional<size_t> slot; // a directory's descriptor, or with an empty path the file's own
    bool is_absolute = false;
    std::string remarks; // what may explain a difference: see known.cpp

    static Place absolute(std::string path) { return {std::move(path), std::nullopt, true}; }
    int base(const Actor& actor) const { return slot ? actor.fd(*slot) : AT_FDCWD; }
    std::string name(const Actor& actor) const {
        return is_absolute ? joined(actor.side.folder, path) : path;
    }
    int empty_flag() const { return slot && path.empty() ? AT_EMPTY_PATH : 0; }
    std::string text() const;
};

// A user's descriptor, as it was when it was picked.
struct Opened : Descriptor {
    size_t user = root;
    size_t slot = 0;

    bool is_path() const { return (flags & O_PATH) != 0; }
    bool reads() const { return !is_path() && (flags & O_ACCMODE) != O_WRONLY; }
    bool writes() const { return !is_path() && (flags & O_ACCMODE) != O_RDONLY; }
    bool is_usable_file() const { return type == S_IFREG && !may_be_refused && !is_gone; }
};

// A file, someone to act on it, and the name that they use.
struct Target {
    size_t user = root;
    Place place;
    Node node; // with no type if there is none
};

class Episode {
public:
    Episode(Sides& sides, const Plan& plan, uint64_t seed, bool tells);
    Record play();

    bool has(Family family) const { return chosen_[static_cast<size_t>(family)]; }
    bool make(size_t user, std::string kind, std::string arguments, Effect effect, Actor::Work work);

    size_t any_user();
    // Mostly one who has the right to change it.
    size_t user_for(const Node& node);
    // Of this type, or of any for 0. Never the episode's own folder.
    std::optional<Node> any_node(mode_t type = 0);
    // Mostly a name that is free.
    std::string new_path();
    Place place_of(size_t user, const std::string& path, bool may_use_descriptor = true);
    // Mostly a file of this type, but now and then another or none.
    Target target(mode_t type = 0, bool may_use_descriptor = true);
    Target new_target();
    // Now and then a descriptor in place of a name.
    Target target_or_descriptor(bool may_use_directory = true);
    std::vector<Opened> all_opened(const std::function<bool(const Opened&)>& suits);
    std::optional<Opened> any_opened(const std::function<bool(const Opened&)>& suits);
    // A regular file, mostly open for this: O_RDONLY, O_WRONLY, or O_ACCMODE for either.
    std::optional<Opened> opened_for(int access);
    // Closes a descriptor if it must.
    size_t free_slot(size_t user, std::optional<size_t> spared = std::nullopt);
    void close(size_t user, size_t slot);
    bool is_crowded() const;

    mode_t any_mode(bool for_directory);
    off_t any_offset();
    size_t any_size();
    // None of them is zero. They live as long as the program.
    std::string_view any_bytes(size_t size);

    template <class T>
    std::optional<T> one_of(const std::vector<T>& choices) {
        if (choices.empty()) return std::nullopt;
        return choices[dice.below(choices.size())];
    }

    simulation::Dice dice;
    const Plan& plan;
    Side& model; // the kernel's

private:
    Place way_to(size_t user, const std::string& path, bool may_use_descriptor);
    Families choose_families();
    Setting choose_setting();

    Families chosen_;
    size_t only_user_;
    Trial trial_;
};

struct FlagName {
    int value;
    const char* name;
};

std::string flags_text(int flags, std::initializer_list<FlagName> names);

} // namespace nfsrdma::differential
