#include "python/native/connection.hpp"

#include "python/native/operation.hpp"

namespace nfsrdma::python {
namespace {

constexpr std::chrono::milliseconds patience_after_interruption{200};

} // namespace

Connection::Connection(const std::string& url, const std::string& options) {
    nfsrdma_client* client = nullptr;
    check(without_gil([&] { return Outcome::of(nfsrdma_create(url.c_str(), options.c_str(), &client)); }));
    link_ = Link::adopt(client);
}

// NOLINTNEXTLINE(bugprone-exception-escape): restoring an error throws only if that is done twice
Connection::~Connection() {
    const py::error_scope outer;
    try {
        close();
    } catch (py::error_already_set& error) {
        error.discard_as_unraisable("closing an nfsrdma client");
    } catch (const std::exception& error) {
        PySys_WriteStderr("nfsrdma: cannot close a client: %.500s\n", error.what());
    }
}

Link& Connection::link() const {
    if (is_inherited()) check({-EBADF, "the connection belongs to the parent process"});
    return *link_;
}

int64_t Connection::call(const std::function<int64_t(nfsrdma_client*)>& function) const {
    Link& shared = link();
    return check(without_gil([&] { return shared.call(function); }));
}

py::str Connection::text(const std::function<int(nfsrdma_client*, char*, size_t)>& write) const {
    for (std::string room;;) {
        const auto size = static_cast<size_t>(
            call([&](nfsrdma_client* client) { return write(client, room.data(), room.size() + 1); }));
        if (size <= room.size()) return decoded({room.data(), size});
        room.resize(size);
    }
}

void Connection::reap() const {
    const Link::News news = link().take_news();
    std::exception_ptr first;
    for (Pending* finished : news.finished) {
        const std::exception_ptr raised = static_cast<Operation*>(finished)->on_reaped();
        if (!first) first = raised;
    }
    if (first) std::rethrow_exception(first);
    for (const std::string& line : news.log)
        py::module_::import("logging").attr("getLogger")("nfsrdma").attr("warning")("%s", decoded(line));
}

bool Connection::holds_unwritten_data() const {
    return call([](nfsrdma_client* client) {
               uint64_t unstable = 0;
               nfsrdma_counter(client, "unstable_bytes", &unstable);
               return unstable > 0;
           }) != 0;
}

void Connection::close() {
    if (std::exchange(is_closed_, true) || is_inherited()) return;
    const bool is_hurried = was_interrupted && !holds_unwritten_data();
    const auto deadline =
        is_hurried ? std::optional(Clock::now() + patience_after_interruption) : std::nullopt;
    without_gil([&] { link_->begin_disconnect(deadline); });
    std::optional<Outcome> outcome;
    while (
        !(outcome = without_gil([&] { return link_->await_disconnect(Clock::now() + signal_interval); }))) {
        run_signal_handlers();
        if (deadline && Clock::now() > *deadline && !link_->has_awaited_operations()) break;
    }
    registered_.clear();
    if (outcome && !(is_hurried && outcome->value == -ESHUTDOWN)) check(*outcome);
}

uintptr_t Connection::register_memory(const py::handle& buffer) {
    auto memory = std::make_unique<Memory>(buffer, Memory::Use::source);
    call([&](nfsrdma_client* client) { return nfsrdma_register(client, memory->data(), memory->size()); });
    const auto address = reinterpret_cast<uintptr_t>(memory->data());
    registered_[address] = std::move(memory);
    return address;
}

void Connection::unregister(uintptr_t address) {
    if (!is_closed_ && !is_inherited())
        call([&](nfsrdma_client* client) { return nfsrdma_unregister(client, as_pointer(address)); });
    registered_.erase(address);
}

void File::discard() {
    if (connection->is_inherited()) return;
    Link& link = connection->link();
    without_gil([&] {
        link.call([&](nfsrdma_client* /*client*/) {
            return handle != nullptr ? nfsrdma_close_async(
                                           std::exchange(handle, nullptr), [](int64_t, void*) {}, nullptr)
                                     : 0;
        });
    });
}

} // namespace nfsrdma::python
