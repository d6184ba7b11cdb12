// Keeps on this host what it takes to free a client's NFSv3 locks once that client is dead.
//
// Each client has a folder of its own, named nfsrdma-locks-v1.XXXXXX, and holds a flock on it while it lives.
// That works across namespaces and reboots, where a pid would not. A mount's supervisor holds it too, and its
// daemons carry on in the same folder. Each record is a symbolic link, whose
// target is the record's XDR in hexadecimal: one system call makes it whole, and RLIMIT_FSIZE does not apply.
#pragma once

#include <list>

#include "lib/proto/stored.hpp"
#include "rpc/environment.hpp"
#include "rpc/io/address.hpp"
#include "rpc/io/descriptor.hpp"

namespace nfsrdma::nfs3 {

// One owner's locks on one file. Linux knows the owner by both addresses and `process`, and other servers by
// `host` too.
struct LockRecord {
    io::Address server; // with the port that nlmport= gave, or 0
    io::Address source;
    uint64_t network_namespace = 0;
    std::string host;
    int32_t process = 0;
    FileHandle file;
    rpc::AuthFlavor flavor = rpc::AuthFlavor::sys;
    rpc::Identity identity;

    bool operator==(const LockRecord&) const = default;
};

// It stays on disk until it is erased.
struct JournalEntry {
    void erase() const;

    LockRecord record;
    std::string folder;
    std::string name;
};

class LockJournal : io::NonMovable {
public:
    using Places = std::vector<std::string>;
    // A dead client's records are dropped when nobody has reached their server for this long.
    static constexpr std::chrono::days kept_for{30};

    // Only the first place is expected to outlast a reboot.
    explicit LockJournal(rpc::Environment& environment, Places places = {"/var/tmp", "/tmp", "/dev/shm"})
        : environment_(environment), places_(std::move(places)) {}

    // Fails with ENOLCK if no place takes it.
    Result<JournalEntry> add(const LockRecord& record);
    // Carries on in a former daemon's folder, and gives what is there.
    std::vector<JournalEntry> inherit(const std::string& folder);
    // Only this user's, since anyone could forge another's. It also removes the folders that are done with.
    // It blocks, and any thread may call it.
    std::vector<JournalEntry> entries_of_dead_clients() const;

private:
    class Folder : io::NonMovable {
    public:
        Folder() = default;
        ~Folder();
        Result<void> make_in(const std::string& place);
        Result<void> reopen(const std::string& path, uint64_t first_entry);
        Result<JournalEntry> add(const LockRecord& record);
        void record_in(rpc::Ledger* ledger);
        int descriptor() const { return descriptor_.get(); }

    private:
        stored::Record record_;
        std::string path_;
        io::Descriptor descriptor_;
        uint64_t entries_made_ = 0;
    };

    Result<JournalEntry> add_to_new_folder(const std::string& place, const LockRecord& record);

    rpc::Environment& environment_;
    const Places places_;
    std::list<Folder> folders_; // the last is in use; the others may still have entries
};

} // namespace nfsrdma::nfs3
