// NFS replies, as the backends' own operations decode and use them. The input chooses a protocol and an
// operation, and then gives each RPC reply without its XID.
#pragma once

#include "lib/proto/pathname.hpp"
#include "lib/vfs/directory.hpp"
#include "tests/fuzz/records_target.hpp"
#include "tests/fuzz/script.hpp"

namespace nfsrdma::fuzz::replies {

enum Protocol : uint8_t { version_3, version_4, record_marking, nlm, flexible_files, files, protocols };

struct Scene {
    template <class T>
    bool succeeds(io::Task<T> task) {
        return stack.world.finish(std::move(task)).has_value();
    }

    Stack& stack;
    Backend& backend = *stack.backend;
    Caller caller = stack.caller();
    FileHandle handle = add_file(stack);
    std::unique_ptr<vfs::OpenFile> file = std::move(
        stack.world.finish(vfs::open(*stack.files->inode_for({handle, {}}), stack.credential, O_RDWR))
            .value());
};

inline bool read_file(Scene& scene, size_t size) {
    Blob bytes(size);
    const auto count = scene.stack.world.finish(scene.file->read(0, io::Slice{bytes.data(), size}));
    require(count.value_or(0) <= size, "a read overran its buffer");
    require(!scene.stack.exposes(bytes), "a read ended while the server could reach its memory");
    return count.has_value();
}

inline bool read(Scene& scene) {
    return read_file(scene, 40) && read_file(scene, 2000);
}

inline bool write(Scene& scene) {
    Blob bytes(50);
    const io::Slice slice{bytes.data(), bytes.size()};
    return scene.succeeds(scene.file->write(0, slice)) && scene.succeeds(scene.file->write(100, slice)) &&
           scene.succeeds(scene.file->sync()) && scene.succeeds(scene.file->write_through(0, slice));
}

inline bool attributes(Scene& scene) {
    const auto found = scene.stack.world.finish(scene.backend.get_attributes(scene.caller, scene.handle));
    require(!found || (mode_bits_of(found->type) != 0 && found->permissions <= 07777 &&
                       found->size <= INT64_MAX && found->modified.nanoseconds < std::nano::den),
            "attributes that stat(2) cannot give were passed on");
    const AttributeChanges changes{.size = 10};
    return found &&
           scene.succeeds(
               scene.backend.set_attributes(scene.caller, scene.handle, changes, &scene.file->context())) &&
           scene.succeeds(scene.backend.space_usage(scene.caller, scene.handle));
}

inline bool list(Scene& scene) {
    vfs::Directory directory(scene.stack.files->root().ref(), scene.stack.credential);
    for (const bool with_details : {true, false}) {
        const auto entries = scene.stack.world.finish(directory.entries_after(0, with_details));
        if (!entries) return false;
        for (const DirectoryEntry& entry : *entries) {
            require(!entry.name.empty() && entry.name != ".." && entry.name.size() <= max_name_length &&
                        entry.name.find_first_of(std::string_view("/\0", 2)) == std::string::npos,
                    "a listing holds a name that could lead elsewhere");
        }
    }
    return true;
}

inline bool names(Scene& scene) {
    const FileHandle& root = scene.stack.root;
    const NewNode link{FileType::symlink, 0777, {}, "file"};
    return scene.succeeds(scene.backend.make_node(scene.caller, root, "a", link)) &&
           scene.succeeds(scene.backend.rename(scene.caller, root, "a", root, "b", {})) &&
           scene.succeeds(
               resolve({&scene.backend, &scene.backend.root(), "/"}, scene.caller, "b", Follow::last_link)) &&
           scene.succeeds(scene.backend.remove(scene.caller, root, "b", false, {}));
}

inline bool create(Scene& scene) {
    Stack& stack = scene.stack;
    const auto made =
        stack.world.finish(vfs::create(stack.files->root(), stack.credential, "new", O_RDWR | O_EXCL, 0600));
    return made && scene.succeeds(made->file->close());
}

// The rest are for NFSv4 alone: NFSv3's locks would look for a lock manager.
inline bool locks(Scene& scene) {
    OpenContext& file = scene.file->context();
    const FileLock lock = FileLock::of(LockType::exclusive, 0, 10);
    const auto holder = scene.stack.world.finish(scene.backend.test_lock(file, lock));
    require(!holder || !*holder || (*holder)->start <= (*holder)->end, "a lock ends before it starts");
    return holder && scene.succeeds(scene.backend.set_lock(file, lock, false)) &&
           scene.succeeds(scene.backend.set_lock(file, FileLock::of(LockType::none, 0, 10), false));
}

inline bool extras(Scene& scene) {
    OpenContext& file = scene.file->context();
    const auto offset =
        scene.stack.world.finish(scene.backend.extensions().value()->seek(file, 5, Content::hole));
    require(!offset || (*offset >= 5 && *offset <= INT64_MAX), "a seek went backwards, or beyond any file");
    return offset && scene.succeeds(scene.backend.extensions().value()->copy(file, file, {0, 100, 10})) &&
           scene.succeeds(
               scene.backend.extensions().value()->get_xattr(scene.caller, scene.handle, "user.a")) &&
           scene.succeeds(scene.backend.extensions().value()->list_xattrs(scene.caller, scene.handle));
}

// Null stands for the mount itself.
inline constexpr std::array<bool (*)(Scene&), 9> operations{nullptr, read,   write, attributes, list,
                                                            names,   create, locks, extras};

inline size_t operation_count(size_t protocol) {
    if (protocol >= flexible_files) return 3;
    return operations.size() - (protocol == version_4 ? 0 : 2);
}

// With layouts, it is the metadata server that lies.
inline simulation::Setup setup_for(size_t protocol) {
    simulation::Setup setup = small_setup(protocol != version_3);
    if (protocol == flexible_files) setup.striping = {.mirrors = 2};
    if (protocol == files) setup.striping = {nfs4::LayoutType::files, Version::v4_2};
    return setup;
}

inline bool play(Script& script) {
    const size_t protocol = script.choice() % protocols;
    const auto operation = operations.at(script.choice() % operation_count(protocol));
    Stack stack(fresh_world(), setup_for(protocol));
    const auto lie = [&script](Blob& reply) {
        Blob rest(reply.begin() + xdr::unit, reply.end());
        script.replace(rest);
        reply.resize(xdr::unit);
        add(reply, rest);
    };
    if (operation == nullptr) {
        stack.responder.alter_reply = lie;
        if (!stack.mount()) return false;
        const Limits& limits = stack.backend->limits();
        require(std::min(limits.max_read, limits.max_write) > 0 &&
                    std::max(limits.max_read, limits.max_write) <= largest_transfer,
                "a mount has impossible limits");
        return true;
    }
    require(stack.mount().has_value(), "the mount failed");
    Scene scene{stack};
    stack.responder.alter_reply = lie;
    const bool succeeded = operation(scene);
    return scene.succeeds(scene.file->close()) && succeeded;
}

inline bool run(Bytes bytes) {
    Input input(bytes);
    const size_t protocol = input.byte() % protocols;
    if (protocol == record_marking) return records::run_marking(input);
    if (protocol == nlm) return records::run_nlm(input);
    Script script(bytes);
    return play(script);
}

inline std::vector<Blob> seeds() {
    std::vector<Blob> made{bytes_of({record_marking}), bytes_of({nlm})};
    add(made[0], records::marking_seed());
    add(made[1], records::nlm_seed());
    for (const size_t protocol : {version_3, version_4, flexible_files, files}) {
        for (size_t operation = 0; operation < operation_count(protocol); ++operation)
            made.push_back(record(play, {protocol, operation}));
    }
    return made;
}

} // namespace nfsrdma::fuzz::replies
