// One asynchronous call of the library as a Python object. It does nothing until it is started.
#pragma once

#include <atomic>

#include "python/native/connection.hpp"

namespace nfsrdma::python {

class Operation : public Pending {
public:
    // Calls the twin, with `callback` and the operation. It runs without the GIL.
    using Submit = std::function<int(nfsrdma_client*, Operation*)>;
    // Makes the result of a success. It and `submit` hold what the call points to.
    using Lift = std::function<py::object(const Outcome&)>;

    Operation(SharedConnection connection, py::object subject, Submit submit, Lift lift)
        : connection_(std::move(connection)),
          subject_(std::move(subject)),
          submit_(std::move(submit)),
          lift_(std::move(lift)) {}

    static void callback(int64_t result, void* self) noexcept;

    // Connection::reap() calls `on_done`, unless that is None.
    void start(py::object on_done);
    // Starts it if need be. If a signal's handler raises, the operation has let go of its memory by then.
    void finish();
    py::object wait();
    void cancel();
    void abort();
    // Once it is done, and only once.
    py::object result();
    void release();
    // Gives what `on_done` has raised. That is called a second time then, since a signal may have cut it
    // short.
    std::exception_ptr on_reaped();

    // For several calls in a row. Given each result in the callback, it starts the next call, or else gives
    // the whole's result.
    std::function<std::optional<int64_t>(int64_t result, Operation*)> proceed;
    std::atomic<bool> is_cancelled = false;

private:
    bool await(Clock::duration patience);
    void stop(decltype(nfsrdma_cancel)* how);
    void give_up();

    SharedConnection connection_;
    Link* link_ = nullptr; // the connection's, for use without the GIL
    py::object subject_;
    Submit submit_;
    Lift lift_;
    bool is_started_ = false;
    Outcome outcome_;
    py::object on_done_;
    py::object self_; // for as long as the library points here
};

using OwnedOperation = std::unique_ptr<Operation>;

inline py::object nothing(const Outcome& /*outcome*/) {
    return py::none();
}

inline py::object number(const Outcome& outcome) {
    return py::int_(outcome.value);
}

inline OwnedOperation operation(SharedConnection connection, py::object subject, Operation::Submit submit,
                                Operation::Lift lift = nothing) {
    return std::make_unique<Operation>(std::move(connection), std::move(subject), std::move(submit),
                                       std::move(lift));
}

} // namespace nfsrdma::python

// The Submit for nfsrdma_NAME. The arguments may use `client`.
#define TWIN(name, ...)                                                           \
    [=]([[maybe_unused]] nfsrdma_client* client, Operation* started) {            \
        return nfsrdma_##name##_async(__VA_ARGS__, Operation::callback, started); \
    }
