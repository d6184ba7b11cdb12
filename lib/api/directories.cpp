// The C API's directory handles, and listing them.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

enum class FirstPage : uint8_t { now, when_read };

io::Task<void> next_page(nfsrdma_dir& dir) {
    const uint64_t cookie = dir.page.empty() ? 0 : dir.page.back().cookie;
    CO_ASSIGN(const auto entries, co_await dir.directory.entries_after(cookie, true));
    if (entries.empty()) co_return {};
    dir.page.assign(entries.begin(), entries.end());
    dir.next = 0;
    co_return {};
}

Job open_directory(nfsrdma_client& client, Start start, std::string path, FirstPage first_page,
                   nfsrdma_dir*& dir) {
    dir = nullptr;
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(const Entry found, co_await paths.find_directory(path));
    auto opened = std::make_unique<nfsrdma_dir>(client, found);
    if (first_page == FirstPage::now) CO_TRY(co_await next_page(*opened));
    dir = opened.release();
    client.open_directories.push_back(*dir);
    co_return 0;
}

// False if the page is used up.
bool take_entry(nfsrdma_dir& dir, const nfsrdma_dirent*& entry) {
    if (dir.next == dir.page.size()) return false;
    const DirectoryEntry& found = dir.page[dir.next++];
    if (found.details) dir.attributes = to_public(found.details->attributes);
    dir.entry = {found.name.c_str(), found.fileid, found.details ? &dir.attributes : nullptr};
    entry = &dir.entry;
    return true;
}

Error busy() {
    return {Layer::usage, EBUSY, "a read of the directory is in progress"};
}

// Taken on the caller's thread, so that a second call is refused even before the first has started.
class DirectoryTurn {
public:
    explicit DirectoryTurn(nfsrdma_dir* dir) : dir_(dir->is_busy.exchange(true) ? nullptr : dir) {}
    explicit operator bool() const { return dir_ != nullptr; }

private:
    struct Release {
        void operator()(nfsrdma_dir* dir) const { dir->is_busy = false; }
    };
    std::unique_ptr<nfsrdma_dir, Release> dir_;
};

Job read_directory(nfsrdma_dir& dir, DirectoryTurn turn, const nfsrdma_dirent*& entry) {
    if (!turn) co_return busy();
    if (dir.next == dir.page.size()) CO_TRY(co_await next_page(dir));
    co_return take_entry(dir, entry) ? 1U : 0U;
}

} // namespace

DEFINE_TWINS(int, nfsrdma_opendir, (nfsrdma_client* client, const char* path, nfsrdma_dir** dir),
             open_directory, client, nullptr, path, FirstPage::now, dir)
DEFINE_TWINS(int, nfsrdma_finddir, (nfsrdma_client* client, const char* path, nfsrdma_dir** dir),
             open_directory, client, nullptr, path, FirstPage::when_read, dir)
DEFINE_TWINS(int, nfsrdma_finddirat, (nfsrdma_dir * dir, const char* path, nfsrdma_dir** found),
             open_directory, client_of(dir), dir, path, FirstPage::when_read, found)

int nfsrdma_readdir(nfsrdma_dir* dir, const nfsrdma_dirent** entry) {
    if (dir != nullptr && entry != nullptr && !dir->is_busy && take_entry(*dir, *entry)) return 1;
    return block(read_directory, dir, dir, entry);
}

int nfsrdma_readdir_async(nfsrdma_dir* dir, const nfsrdma_dirent** entry, nfsrdma_callback callback,
                          void* user_data) {
    return submit({callback, user_data}, read_directory, dir, dir, entry);
}

int nfsrdma_closedir(nfsrdma_dir* dir) {
    return on_loop(client_of(dir), {}, [dir]() -> Result<uint64_t> {
        if (dir->is_busy) return busy();
        delete dir;
        return 0;
    });
}
