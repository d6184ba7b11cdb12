#include "rpc/tls/context.hpp"

#include <sys/eventfd.h>

#include "rpc/io/offload.hpp"
#include "rpc/tls/credentials.hpp"

namespace nfsrdma::tls {
namespace {

// The files may lie on a file system that hangs, such as the one that is reconnecting.
constexpr std::chrono::seconds patience_for_rereading{1};

} // namespace

// The helper thread touches nothing else, so it may outlive the context and its loop.
struct Context::Reading {
    Settings settings;
    Credentials::Shared previous;
    io::Descriptor done;
    Result<Credentials::Shared> outcome;

    void run() {
        try {
            outcome = Credentials::load(settings, previous);
        } catch (const std::bad_alloc&) {
            outcome = Error(Layer::system, ENOMEM);
        }
        eventfd_write(done.get(), 1);
    }
};

Context::Context(io::Loop& loop, Settings settings, Service service, Warn warn)
    : loop_(loop),
      settings_(std::move(settings)),
      service_(service),
      warn_(std::move(warn)),
      credentials_(Error(Layer::transport, ENOKEY)),
      watch_(loop, io::Callback::to<&Context::on_read>(this)),
      patience_(loop, io::Callback::to<&Context::release_waiting>(this)) {}

Context::~Context() {
    if (reader_.joinable()) reader_.detach();
}

void Context::refresh(io::Work& work) {
    waiting_.push_back(work);
    if (credentials_ && !patience_.running()) patience_.start_after(patience_for_rereading);
    if (reading_) return;
    if (const Result<void> started = start_reading(); !started) {
        watch_.stop();
        reading_.reset();
        note(started.error());
    }
}

Result<void> Context::start_reading() {
    reading_ = std::make_shared<Reading>(Reading{settings_, credentials_.value_or(nullptr)});
    TRY_ASSIGN(reading_->done, io::Descriptor::adopt(eventfd(0, EFD_CLOEXEC), "eventfd"));
    TRY(watch_.start(reading_->done.get(), EPOLLIN));
    TRY_ASSIGN(reader_, io::start_thread("nfsrdma-helper", [reading = reading_] { reading->run(); }));
    return {};
}

void Context::on_read() {
    reader_.join();
    watch_.stop();
    note(std::exchange(reading_, nullptr)->outcome);
}

void Context::note(const Result<Credentials::Shared>& outcome) {
    const bool is_stale = credentials_ && !outcome;
    if (is_stale && !is_stale_) warn_("keeping the earlier certificates: " + outcome.error().message());
    if (!is_stale) credentials_ = outcome;
    is_stale_ = is_stale;
    release_waiting();
}

void Context::release_waiting() {
    patience_.stop();
    while (!waiting_.empty()) loop_.post(io::take_front(waiting_));
}

} // namespace nfsrdma::tls
