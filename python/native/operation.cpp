#include "python/native/operation.hpp"

namespace nfsrdma::python {

void Operation::callback(int64_t result, void* self) noexcept {
    Operation& operation = *static_cast<Operation*>(self);
    // A batch that succeeds has a message too, on the first of its parts that failed.
    operation.outcome_ = {result, nfsrdma_error()};
    if (operation.proceed) {
        const std::optional<int64_t> whole = operation.proceed(result, &operation);
        if (!whole) return;
        if (result >= 0) operation.outcome_ = {*whole};
    }
    operation.link_->finish(operation);
}

void Operation::start(py::object on_done) {
    if (std::exchange(is_started_, true)) throw std::logic_error("an operation runs once");
    link_ = &connection_->link();
    on_done_ = std::move(on_done);
    self_ = py::cast(this, py::return_value_policy::reference);
    const Outcome submitted = without_gil([this] {
        return link_->start(*this, [this](nfsrdma_client* client) { return submit_(client, this); });
    });
    if (submitted.value >= 0) return;
    self_ = {};
    release();
    check(submitted, subject_);
}

bool Operation::await(Clock::duration patience) {
    Link& link = connection_->link(); // a signal's handler may have forked
    return without_gil([&] { return link.await(*this, Clock::now() + patience); });
}

void Operation::finish() {
    if (!is_started_) start(py::none());
    try {
        while (!await(signal_interval)) {
            connection_->reap();
            run_signal_handlers();
        }
    } catch (const py::error_already_set&) {
        if (!connection_->is_inherited()) give_up();
        throw;
    }
    connection_->reap();
}

py::object Operation::wait() {
    finish();
    return result();
}

// A server that is there answers at once, which spares the other calls a reconnection.
void Operation::give_up() {
    cancel();
    if (!await(signal_interval)) abort();
    while (!await(signal_interval)) {
        if (may_be_left) return;
    }
    release();
    connection_->reap();
}

void Operation::stop(decltype(nfsrdma_cancel)* how) {
    is_cancelled = true;
    connection_->was_interrupted = true;
    Link& link = connection_->link();
    without_gil([&] { link.call([&](nfsrdma_client* client) { return how(client, this); }); });
}

void Operation::cancel() {
    stop(nfsrdma_cancel);
}

void Operation::abort() {
    stop(nfsrdma_abort);
}

py::object Operation::result() {
    const Lift lift = std::move(lift_);
    release();
    check(outcome_, subject_);
    connection_->was_interrupted = false;
    return lift(outcome_);
}

void Operation::release() {
    submit_ = nullptr;
    lift_ = nullptr;
}

std::exception_ptr Operation::on_reaped() {
    const py::object self = std::move(self_);
    const py::object on_done = std::move(on_done_);
    std::exception_ptr raised;
    for (int attempt = 0; attempt < 2 && !on_done.is_none(); ++attempt) {
        try {
            on_done();
            break;
        } catch (const py::error_already_set&) {
            if (!raised) raised = std::current_exception();
        }
    }
    return raised;
}

} // namespace nfsrdma::python
