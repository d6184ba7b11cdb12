// The daemon's side of lib/base/mount_record.hpp and daemon_link.hpp: it publishes the mount's record, and
// answers `nfsrdma mounts`, `nfsrdma upgrade` and a remount.
#pragma once

#include "fuse/handover.hpp"
#include "lib/base/mount_record.hpp"

namespace nfsrdma::fuse {

// stop() must end before it is destroyed.
class Control : io::NonMovable {
public:
    Control(Mount& mount, Device& device, Handover& handover);
    // The record stays for as long as the mount does, dead or alive.
    ~Control();

    // `asked` is as in the record. A successor names its predecessor's folder.
    Result<void> start(dev_t mounted, const std::string& asked, const std::string& former_folder);
    const std::string& folder() const { return folder_; }
    io::Task<void> stop();

private:
    Result<void> make_folder(const std::vector<base::MountInfo>& mounts);
    Result<void> listen_in_folder();
    void on_connection();
    io::Task<void> converse(io::Descriptor peer);
    io::Task<base::Fields> answer(std::string asked, int peer);
    io::Task<base::Fields> report_status();
    io::Task<void> upgrade(int peer);
    io::Task<void> await_stable(int peer, bool outlasts_writers);

    Mount& mount_;
    Device& device_;
    Handover& handover_;
    io::Loop& loop_;
    dev_t mounted_ = 0;
    std::string folder_;
    io::Descriptor listener_;
    io::Watch watch_;
    io::Timer pause_timer_;
    io::TaskGroup conversations_;
    io::TaskGroup strangers_; // conversations with other users
    bool is_stopping_ = false;
    uint64_t errors_reported_ = 0;
};

} // namespace nfsrdma::fuse
