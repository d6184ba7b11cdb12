// Owns the files that one context has open. Any thread may use it.
#pragma once

#include <unordered_set>
#include <vector>

#include "compat/libnfs/open_file.hpp"

namespace nfsrdma::libnfs {

class OpenFiles {
public:
    void add(std::shared_ptr<nfsfh> file) {
        const std::scoped_lock lock(mutex_);
        files_.insert(std::move(file));
    }

    void remove(const std::shared_ptr<nfsfh>& file) {
        const std::scoped_lock lock(mutex_);
        files_.erase(file);
    }

    std::vector<std::shared_ptr<nfsfh>> all() {
        const std::scoped_lock lock(mutex_);
        return {files_.begin(), files_.end()};
    }

    // Also cancels their waits for locks.
    void remove_all() {
        const std::scoped_lock lock(mutex_);
        for (const std::shared_ptr<nfsfh>& file : files_) file->cancel_lock_waits();
        files_.clear();
    }

private:
    std::mutex mutex_;
    std::unordered_set<std::shared_ptr<nfsfh>> files_;
};

} // namespace nfsrdma::libnfs
