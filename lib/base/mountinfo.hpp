// This process's mounts with their device numbers and flags, and which of them a path leads into.
#pragma once

#include <sys/sysmacros.h>
#include <sys/types.h>

#include <algorithm>
#include <charconv>
#include <deque>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace nfsrdma::base {

// Separates at commas, but not inside double quotes. Leaves out empty items.
inline std::vector<std::string> split_options(std::string_view list) {
    std::vector<std::string> items(1);
    bool is_quoted = false;
    for (const char c : list) {
        is_quoted = is_quoted != (c == '"');
        if (c == ',' && !is_quoted) {
            items.emplace_back();
        } else {
            items.back() += c;
        }
    }
    std::erase(items, "");
    return items;
}

// Of the last NAME=VALUE, without quotes. Empty for a bare NAME.
inline std::optional<std::string> option_in(const std::vector<std::string>& items, const std::string& name) {
    std::optional<std::string> value;
    for (const std::string& item : items) {
        if (item == name) value = "";
        if (item.starts_with(name + "=")) value = item.substr(name.size() + 1);
    }
    if (value) std::erase(*value, '"');
    return value;
}

// A line of /proc/self/mountinfo: see proc(5).
struct MountInfo {
    dev_t device = 0;
    std::string point;
    std::string type;
    std::string source;
    std::vector<std::string> own_options;    // of this mount alone
    std::vector<std::string> shared_options; // of its superblock
    std::string id;
    std::string parent_id;
    std::string root; // the folder of its file system that it shows

    bool is_fuse() const { return type == "fuse" || type.starts_with("fuse."); }
    std::optional<std::string> option(const std::string& name) const {
        const std::optional<std::string> own = option_in(own_options, name);
        return own ? own : option_in(shared_options, name);
    }
    bool has(const std::string& name) const { return option(name).has_value(); }
};

inline std::string decode_octal_escapes(std::string_view field) {
    std::string text;
    for (size_t i = 0; i < field.size(); ++i) {
        const std::string_view digits = field.substr(i + 1, 3);
        unsigned char byte = 0;
        const bool is_escape = field[i] == '\\' && digits.size() == 3 &&
                               std::from_chars(digits.begin(), digits.end(), byte, 8).ptr == digits.end();
        text += is_escape ? static_cast<char>(byte) : field[i];
        if (is_escape) i += digits.size();
    }
    return text;
}

// In the order in which they were made. Empty if the table cannot be read.
inline std::vector<MountInfo> read_mountinfo(std::istream&& table = std::ifstream("/proc/self/mountinfo")) {
    constexpr std::ptrdiff_t fixed_fields = 6;
    std::vector<MountInfo> mounts;
    for (std::string line; std::getline(table, line);) {
        std::vector<std::string> fields;
        std::istringstream words(line);
        for (std::string word; std::getline(words, word, ' ');) fields.push_back(decode_octal_escapes(word));
        if (std::ssize(fields) < fixed_fields) continue;
        const auto dash = std::find(fields.begin() + fixed_fields, fields.end(), "-");
        if (fields.end() - dash < 4) continue;
        unsigned major_number = 0;
        unsigned minor_number = 0;
        char colon = 0;
        std::istringstream(fields[2]) >> major_number >> colon >> minor_number;
        mounts.push_back({makedev(major_number, minor_number), fields[4], dash[1], dash[2],
                          split_options(fields[5]), split_options(dash[3]), fields[0], fields[1], fields[3]});
    }
    return mounts;
}

// The last one that was made on `point`, or null.
inline const MountInfo* topmost_at(const std::vector<MountInfo>& mounts, const std::string& point) {
    const auto found = std::ranges::find(mounts.rbegin(), mounts.rend(), point, &MountInfo::point);
    return found != mounts.rend() ? &*found : nullptr;
}

struct PlaceInMount {
    MountInfo mount;
    bool is_its_root = false;
};

// The innermost mount that `path` leads into. It follows symbolic links but for those in a mount for which
// `may_hang` holds, which it never touches.
inline std::optional<PlaceInMount> mount_holding(const std::string& path,
                                                 const std::vector<MountInfo>& mounts, const auto& may_hang) {
    namespace fs = std::filesystem;
    constexpr int most_links = 40;
    std::error_code failure;
    const fs::path whole = fs::absolute(path, failure);
    std::deque<fs::path> names(whole.begin(), whole.end());
    fs::path reached;
    const auto innermost = [&mounts](fs::path place) {
        while (topmost_at(mounts, place) == nullptr && place.has_relative_path()) place = place.parent_path();
        return topmost_at(mounts, place);
    };
    for (int links = 0; !names.empty() && links <= most_links;) {
        const fs::path name = std::move(names.front());
        names.pop_front();
        if (name.empty() || name == ".") continue;
        reached = name == ".." ? reached.parent_path() : reached / name;
        const MountInfo* mount = innermost(reached);
        if (mount != nullptr && (mount->point == reached || may_hang(*mount))) continue;
        const fs::path target = fs::read_symlink(reached, failure);
        if (failure) continue;
        ++links;
        reached = reached.parent_path();
        names.insert(names.begin(), target.begin(), target.end());
    }
    const MountInfo* mount = names.empty() ? innermost(reached) : nullptr;
    if (mount == nullptr) return std::nullopt;
    return PlaceInMount{*mount, mount->point == reached};
}

} // namespace nfsrdma::base
