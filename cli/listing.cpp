// ls and stat: show files' names and attributes.
#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <array>
#include <map>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/records.hpp"
#include "cli/servers.hpp"

namespace nfsrdma::cli {
namespace {

constexpr int64_t half_a_year = int64_t{183} * 24 * 60 * 60;

std::string mode_letters(uint32_t mode) {
    std::string letters(1, kind_of(mode).letter);
    for (unsigned bit = 0; bit < 9; ++bit) letters += (mode & (0400U >> bit)) != 0 ? "rwx"[bit % 3] : '-';
    for (unsigned group = 0; group < 3; ++group) {
        char& letter = letters[3 + 3 * group];
        if ((mode & (04000U >> group)) != 0) letter = (letter == 'x' ? "sst" : "SST")[group];
    }
    return letters;
}

// A server may send a time that no calendar holds.
std::string local_time(int64_t seconds, const char* format) {
    const time_t time = seconds;
    tm parts{};
    std::array<char, 64> text{};
    if (localtime_r(&time, &parts) == nullptr || strftime(text.data(), text.size(), format, &parts) == 0)
        return std::to_string(seconds);
    return text.data();
}

std::string full_time(const nfsrdma_time& time) {
    return fmt::format("{}.{:09} {}", local_time(time.seconds, "%F %T"), time.nanoseconds,
                       local_time(time.seconds, "%z"));
}

// `find` need not be reentrant: the library's threads use only the functions that are.
template <class Entry>
const std::string& name_of(uint32_t id, Entry* (*find)(uint32_t), char* Entry::* name) {
    static std::map<uint32_t, std::string> names;
    const auto [known, is_new] = names.try_emplace(id, std::to_string(id));
    if (const Entry* entry = is_new ? find(id) : nullptr) known->second = entry->*name;
    return known->second;
}

std::string with_target(const std::string& label, const Place& place, const Attributes& attributes) {
    return shown(label) + (S_ISLNK(attributes.mode) ? " -> " + shown(place.tree->read_link(place.path)) : "");
}

class Listing {
public:
    explicit Listing(const Invocation& invocation)
        : invocation_(invocation),
          is_long_(invocation.long_format || invocation.numeric),
          servers_(invocation.options) {}

    void show(const std::string& operand) {
        const Address address = servers_.parse(operand);
        Found found = servers_.require(address, Follow::no);
        if (S_ISLNK(found.attributes->mode) && !is_long_ && !invocation_.folder_itself)
            found = folder_behind(address).value_or(found);
        if (found.is_folder() && !invocation_.folder_itself) return show_folder(found.place());
        add(found.place().describe(), found.place(), *found.attributes);
        print_rows();
    }

private:
    // A link that leads nowhere is still listed.
    std::optional<Found> folder_behind(const Address& address) {
        try {
            Found found = servers_.locate(address, Follow::yes);
            if (found.is_folder()) return found;
        } catch (const Failure& failure) {
            if (!is_about_path(failure.code)) throw;
        }
        return std::nullopt;
    }

    void show_folder(const Place& folder) {
        std::vector<Entry> entries = folder.tree->list(folder.path);
        if (!invocation_.all) std::erase_if(entries, [](const Entry& entry) { return entry.name[0] == '.'; });
        std::ranges::sort(entries, {}, &Entry::name);
        if (!invocation_.json && (invocation_.recursive || invocation_.operands.size() > 1))
            print((has_printed_ ? "\n" : "") + shown(folder.describe()) + ":\n");
        for (const Entry& entry : entries)
            attempt([&] { add(entry.name, folder.child(entry.name), entry.attributes); });
        print_rows();
        for (const Entry& entry : entries) {
            if (invocation_.recursive && S_ISDIR(entry.attributes.mode))
                attempt([&] { show_folder(folder.child(entry.name)); });
        }
    }

    void add(const std::string& label, const Place& place, const Attributes& attributes) {
        if (invocation_.json) return print_record(place, attributes);
        if (!is_long_) return print(shown(label) + "\n");
        const int64_t modified = attributes.mtime.seconds;
        const bool is_recent = modified > now_ - half_a_year && modified < now_ + 60;
        rows_.push_back({mode_letters(attributes.mode), std::to_string(attributes.nlink),
                         invocation_.numeric ? std::to_string(attributes.uid)
                                             : name_of(attributes.uid, getpwuid, &passwd::pw_name),
                         invocation_.numeric ? std::to_string(attributes.gid)
                                             : name_of(attributes.gid, getgrgid, &group::gr_name),
                         size_of(attributes), local_time(modified, is_recent ? "%b %e %H:%M" : "%b %e  %Y"),
                         with_target(label, place, attributes)});
    }

    std::string size_of(const Attributes& attributes) const {
        if (is_device(attributes)) return fmt::format("{}, {}", attributes.rdev_major, attributes.rdev_minor);
        return invocation_.human_readable ? brief_bytes(static_cast<double>(attributes.size))
                                          : std::to_string(attributes.size);
    }

    void print_rows() {
        print_table(std::exchange(rows_, {}), "lrllrl");
        has_printed_ = true;
    }

    const Invocation& invocation_;
    bool is_long_;
    Servers servers_;
    int64_t now_ = time(nullptr);
    std::vector<Row> rows_;
    bool has_printed_ = false;
};

void print_attributes(const Place& place, const Attributes& file) {
    print(fmt::format("  File: {}\n  Type: {}{}\n  Size: {}\n  Used: {}\n Inode: {}\n Links: {}\n",
                      with_target(place.describe(), place, file), kind_of(file.mode).name,
                      is_device(file) ? fmt::format(" {}, {}", file.rdev_major, file.rdev_minor) : "",
                      file.size, file.bytes_used, file.fileid, file.nlink));
    print(fmt::format("  Mode: {:04o} ({})\n   Uid: {} ({})\n   Gid: {} ({})\n", file.mode & 07777,
                      mode_letters(file.mode), file.uid, name_of(file.uid, getpwuid, &passwd::pw_name),
                      file.gid, name_of(file.gid, getgrgid, &group::gr_name)));
    print(fmt::format("Access: {}\nModify: {}\nChange: {}\n", full_time(file.atime), full_time(file.mtime),
                      full_time(file.ctime)));
}

} // namespace

void list_files(const Invocation& invocation) {
    Listing listing(invocation);
    for (const std::string& operand : invocation.operands) attempt([&] { listing.show(operand); });
}

void show_attributes(const Invocation& invocation) {
    Servers servers(invocation.options);
    for (const std::string& operand : invocation.operands) {
        attempt([&] {
            const Found found =
                servers.require(servers.parse(operand), invocation.dereference ? Follow::yes : Follow::no);
            (invocation.json ? print_record : print_attributes)(found.place(), *found.attributes);
        });
    }
}

} // namespace nfsrdma::cli
