#include "lib/api/disconnect_watch.hpp"

#include <fmt/core.h>

#include "rpc/tls/library.hpp"

namespace nfsrdma::api {
namespace {

constexpr std::chrono::seconds patience{5};
constexpr std::chrono::milliseconds progress_interval{250};

constinit std::atomic<uint64_t> checks = 0;

} // namespace

DisconnectWatch::DisconnectWatch(nfsrdma_client& client, io::TimePoint deadline)
    : client_(client),
      mount_(*client.mount),
      loop_(client.environment.loop),
      deadline_(deadline),
      last_progress_(loop_.now()),
      timer_(loop_, io::Callback::to<&DisconnectWatch::check>(this)) {
    timer_.start_at(std::min(deadline, last_progress_ + progress_interval));
}

uint64_t DisconnectWatch::heartbeats() {
    return checks;
}

void DisconnectWatch::check() {
    ++checks;
    const io::TimePoint now = loop_.now();
    const vfs::Superblock& superblock = mount_.superblock();
    const size_t unwritten = superblock.write_backs.bytes_held();
    const std::array<uint64_t, 5> standing{superblock.engine.transfers(), unwritten,
                                           superblock.background.running(), client_.home().activities.size(),
                                           client_.open_files.size()};
    // Written data is waited for as a close would: for ever under `hard`, and until its calls fail under
    // `soft`. But once OpenSSL has shut down, a lost TLS connection cannot come back.
    const bool can_reconnect = mount_.options().tls.mode == tls::Mode::none || !tls::has_shut_down();
    const bool is_patient = unwritten > 0 && can_reconnect;
    if (std::exchange(standing_, standing) != standing || is_patient) last_progress_ = now;
    if (now < deadline_ && now - last_progress_ < patience)
        return timer_.start_at(std::min(deadline_, now + progress_interval));
    mount_.abort(
        Error(Layer::rpc, ESHUTDOWN,
              fmt::format("the client was disconnected {}{}",
                          now < deadline_ ? "while the server made no progress" : "at its deadline",
                          unwritten > 0 ? fmt::format(", with up to {} bytes unwritten", unwritten) : "")));
}

} // namespace nfsrdma::api
