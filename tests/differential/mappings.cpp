// Moves that map files, and load and store through the mappings.
#include <sys/mman.h>

#include <csetjmp>
#include <csignal>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

constexpr size_t page_size = 4096;

thread_local sigjmp_buf* on_bus_error = nullptr;

void leave_access(int /*signal*/) {
    if (on_bus_error == nullptr) std::abort();
    siglongjmp(*on_bus_error, 1);
}

// False after SIGBUS. `access` may own nothing that has a destructor.
bool survives(const std::function<void()>& access) {
    [[maybe_unused]] static const auto earlier = std::signal(SIGBUS, leave_access);
    sigjmp_buf landing;
    if (sigsetjmp(landing, 1) != 0) {
        on_bus_error = nullptr;
        return false;
    }
    on_bus_error = &landing;
    access();
    on_bus_error = nullptr;
    return true;
}

Outcome load(const Mapping& mapping, size_t offset, size_t size) {
    if (offset + size > mapping.size) return {EBADF, {}};
    std::string bytes(size, '\0');
    if (!survives([&] { std::copy_n(mapping.start + offset, size, bytes.data()); })) return {EFAULT, {}};
    return Outcome().with("bytes", bytes);
}

// Nothing is promised of a store beyond the end of the file. Those bytes are zero, so zeros are left alone.
Outcome store(Mapping& mapping, size_t offset, std::string_view bytes) {
    if (offset + bytes.size() > mapping.size || !mapping.is_writable) return {EBADF, {}};
    long stored = 0;
    const bool survived = survives([&] {
        volatile char* destination = mapping.start + offset;
        for (size_t i = 0; i < bytes.size(); ++i) {
            if (destination[i] == 0) continue;
            destination[i] = bytes[i];
            ++stored;
        }
    });
    if (stored > 0 && mapping.is_shared) mapping.is_dirty = true;
    return survived ? count_of(stored) : Outcome{EFAULT, {}};
}

void msync_as(Episode& episode, size_t user, size_t slot) {
    episode.make(user, "msync", fmt::format("map{}", slot), Effect::state, [slot](Actor& actor) {
        Mapping& mapping = actor.mappings.at(slot);
        mapping.is_dirty = false;
        return status_of(msync(mapping.start, mapping.size, MS_SYNC));
    });
}

void munmap_as(Episode& episode, size_t user, size_t slot) {
    episode.make(user, "munmap", fmt::format("map{}", slot), Effect::state,
                 [slot](Actor& actor) { return actor.unmap(slot); });
}

std::vector<std::pair<size_t, size_t>> users_and_slots(const Side& side) {
    std::vector<std::pair<size_t, size_t>> found;
    for (size_t user = 0; user < users.size(); ++user) {
        for (size_t slot = 0; slot < side.actors[user].mappings.size(); ++slot) {
            if (side.actors[user].mappings[slot].start != nullptr) found.emplace_back(user, slot);
        }
    }
    return found;
}

} // namespace

void map_file(Episode& episode) {
    simulation::Dice& dice = episode.dice;
    const std::optional<Opened> file = episode.opened_for(O_RDONLY);
    if (!file || ((file->flags & O_DIRECT) != 0 && !episode.has(Family::direct_mappings))) return;
    const auto& mappings = episode.model.actors[file->user].mappings;
    const size_t slot = dice.below(mappings.size());
    if (mappings[slot].start != nullptr) munmap_as(episode, file->user, slot);
    const bool is_shared = dice.percent(70);
    const bool is_writable = dice.percent(file->writes() || !is_shared ? 85 : 5);
    const size_t size = dice.between(1, 3) * page_size;
    const auto offset = static_cast<off_t>(dice.percent(85) ? 0 : page_size);
    episode.make(file->user, "mmap",
                 fmt::format("fd{}, {} bytes at {}, {}, {}, as map{}", file->slot, size, offset,
                             is_shared ? "shared" : "private", is_writable ? "writable" : "read-only", slot),
                 Effect::state, [=, from = file->slot](Actor& actor) {
                     actor.unmap(slot);
                     void* start = mmap(nullptr, size, PROT_READ | (is_writable ? PROT_WRITE : 0),
                                        is_shared ? MAP_SHARED : MAP_PRIVATE, actor.fd(from), offset);
                     if (start == MAP_FAILED) return status_of(-1);
                     const Hold& hold = actor.descriptors[from];
                     actor.mappings[slot] = {hold, static_cast<char*>(start), size, is_shared, is_writable};
                     return Outcome();
                 });
}

void use_mapping(Episode& episode) {
    simulation::Dice& dice = episode.dice;
    const auto chosen = episode.one_of(users_and_slots(episode.model));
    if (!chosen) return;
    const size_t user = chosen->first;
    const size_t slot = chosen->second;
    const Mapping& mapping = episode.model.actors[user].mappings[slot];
    const size_t choice = dice.below(100);
    if (choice < 6 || mapping.may_be_refused || mapping.is_gone) return munmap_as(episode, user, slot);
    if (choice < 18) return msync_as(episode, user, slot);

    const size_t offset = dice.percent(60) ? dice.below(100) : dice.below(mapping.size);
    const size_t size = std::min(dice.between(1, dice.percent(80) ? 200 : page_size), mapping.size - offset);
    const std::string arguments = fmt::format("map{}, {} bytes at {}", slot, size, offset);
    if (choice < 55 || !mapping.is_writable) {
        episode.make(user, "load", arguments, Effect::none,
                     [=](Actor& actor) { return load(actor.mappings[slot], offset, size); });
        return;
    }
    episode.make(user, "store", arguments, Effect::state, [=, bytes = episode.any_bytes(size)](Actor& actor) {
        return store(actor.mappings[slot], offset, bytes);
    });
}

void sync_mappings(Episode& episode, ino_t inode) {
    for (const auto& [user, slot] : users_and_slots(episode.model)) {
        const Mapping& mapping = episode.model.actors[user].mappings[slot];
        if (mapping.is_dirty && (inode == 0 || mapping.inode == inode)) msync_as(episode, user, slot);
    }
}

} // namespace nfsrdma::differential
