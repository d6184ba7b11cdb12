// What a program has asked for through libnfs's setters and URLs, as nfsrdma's options.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nfsrdma::libnfs {

class Settings {
public:
    // Replaces an earlier value. Both are text of a URL's query, and an empty value removes the option.
    void set(std::string_view name, std::string_view value) noexcept;
    void set(std::string_view name, int64_t value) noexcept;
    // One item of a libnfs URL's query: NAME or NAME=VALUE.
    void apply(std::string_view parameter) noexcept;
    void set_groups(uint32_t count, const uint32_t* groups) noexcept;

    // What nfsrdma_create() takes. Its options override a URL's, which puts NFSRDMA_OPTIONS above these.
    std::string url_of(std::string_view host) const;
    // Why there can be no mount with these settings, or null. Setters have no way to fail.
    const char* obstacle() const;
    // Changes whenever calls would go out as someone else.
    std::string identity() const;

    int timeout_ms = -1;
    int poll_timeout_ms = 100;
    uint32_t readdir_size = 8192;
    uint16_t umask = 022;
    bool names_interface = false;

private:
    void replace(std::string_view name, std::string_view parameter) noexcept;
    std::string_view find(std::string_view name) const;
    bool has_other_groups() const;

    std::vector<std::string> parameters_;
    std::vector<uint32_t> groups_;
    bool lacked_memory_ = false;
};

} // namespace nfsrdma::libnfs
