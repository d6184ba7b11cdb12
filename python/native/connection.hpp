// A client of the library as a Python object. Its members are called with the GIL.
#pragma once

#include <map>

#include "python/native/memory.hpp"
#include "python/native/values.hpp"

namespace nfsrdma::python {

class Connection {
public:
    // Sends nothing yet.
    Connection(const std::string& url, const std::string& options);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    bool is_inherited() const { return link_->is_inherited(); }
    // Raises in a forked child.
    Link& link() const;
    // For a C function that does not wait for the server.
    int64_t call(const std::function<int64_t(nfsrdma_client*)>& function) const;
    // For one that writes as snprintf(3) does.
    py::str text(const std::function<int(nfsrdma_client*, char*, size_t)>& write) const;

    // Lets go of the operations that have finished, and passes the log on.
    void reap() const;
    // Any thread may call it, so it does not reap.
    void close();

    // Gives its address. It is held until it is unregistered.
    uintptr_t register_memory(const py::handle& buffer);
    void unregister(uintptr_t address);

    // The latest operation to end was given up, so the server may be away and the program on its way out.
    bool was_interrupted = false;

private:
    bool holds_unwritten_data() const;

    std::shared_ptr<Link> link_;
    bool is_closed_ = false;
    std::map<uintptr_t, std::unique_ptr<Memory>> registered_;
};

using SharedConnection = std::shared_ptr<Connection>;

// An open file. Dropping it closes it in the background, where a failure goes unheard.
struct File {
    File(SharedConnection owner, py::object name) : connection(std::move(owner)), path(std::move(name)) {}
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() { discard(); }

    void discard();

    const SharedConnection connection;
    const py::object path;
    nfsrdma_file* handle = nullptr; // only inside Link::call()
};

inline void* as_pointer(uintptr_t address) {
    return reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr): Python has no pointers
}

} // namespace nfsrdma::python
