#include "lib/api/operation.hpp"

#include "lib/api/exit.hpp"

namespace nfsrdma::api {
namespace {

class JobOperation : public SharedLoop::Operation {
public:
    JobOperation(const detail::Invocation& invocation, Job job, std::optional<const void*> user_data)
        : client_(invocation.client),
          thread_(invocation.thread),
          needs_mount_(invocation.needs_mount),
          files_(invocation.files),
          deadline_(invocation.deadline),
          user_data_(user_data),
          job_(std::move(job)) {
        // A file of another client belongs to another loop, and the job refuses it.
        if (files_[1] != nullptr && &files_[1]->client != &client_) files_[1] = nullptr;
    }

    void start() override {
        if (const Result<void> running = check_not_exiting(); !running) result = running.error();
        if (needs_mount_ && !client_.mount) result = not_mounted();
        if (!result) return thread_.shared_loop.complete(*this);
        for (nfsrdma_file* file : files_) {
            if (file != nullptr) ++file->operations;
        }
        Activity& activity = activity_.emplace(thread_.shared_loop.loop(), deadline_, user_data_);
        thread_.activities.push_back(activity);
        io::start(std::move(job_).under(&activity.cancellation),
                  [this](Result<uint64_t> outcome) { finish(std::move(outcome)); });
    }

    Result<uint64_t> result;

private:
    void finish(Result<uint64_t> outcome) {
        result = std::move(outcome);
        activity_.reset();
        for (nfsrdma_file* file : files_) {
            if (file != nullptr && --file->operations == 0) file->idle.notify_all();
        }
        thread_.shared_loop.complete(*this);
    }

    nfsrdma_client& client_;
    ThreadState& thread_;
    bool needs_mount_;
    std::array<nfsrdma_file*, 2> files_;
    io::TimePoint deadline_;
    std::optional<const void*> user_data_;
    Job job_;
    std::optional<Activity> activity_;
};

class AsynchronousOperation final : public JobOperation {
public:
    AsynchronousOperation(const detail::Invocation& invocation, Job job, const Completion& completion)
        : JobOperation(invocation, std::move(job), completion.user_data), completion_(completion) {
        if (invocation.subject != nullptr) subject_ = invocation.subject;
    }

    static void* operator new(size_t size) noexcept { return io::allocate_frame(size); }
    static void operator delete(void* memory, size_t size) noexcept { io::release_frame(memory, size); }

    void deliver() noexcept override {
        const char* subject = subject_.empty() ? nullptr : subject_.c_str();
        completion_.callback(result ? static_cast<int64_t>(*result) : fail(result.error(), subject),
                             completion_.user_data);
    }

private:
    Completion completion_;
    std::string subject_;
};

Job as_job(Action action) {
    CO_TRY(co_await action);
    co_return 0;
}

} // namespace

Result<uint64_t> detail::dispatch(const Invocation& invocation, Action action, const Completion* completion) {
    return dispatch(invocation, as_job(std::move(action)), completion);
}

Result<uint64_t> detail::dispatch(const Invocation& invocation, Job job, const Completion* completion) {
    SharedLoop& shared_loop = invocation.thread.shared_loop;
    if (completion == nullptr) {
        JobOperation operation(invocation, std::move(job), std::nullopt);
        shared_loop.run(operation);
        return std::move(operation.result);
    }
    if (completion->callback == nullptr) return null_argument();
    std::unique_ptr<SharedLoop::Operation> operation(
        new AsynchronousOperation(invocation, std::move(job), *completion));
    if (!operation) return Error(Layer::system, ENOMEM);
    shared_loop.submit(std::move(operation));
    return 0;
}

int on_loop(nfsrdma_client* client, std::initializer_list<const void*> required,
            const std::function<Result<uint64_t>()>& body) noexcept {
    return with_client(client, required, [&]() -> Result<uint64_t> {
        uint64_t count = 0;
        TRY(client->shared_loop->run([&]() -> Result<void> {
            TRY_ASSIGN(count, body());
            return {};
        }));
        return count;
    });
}

} // namespace nfsrdma::api
