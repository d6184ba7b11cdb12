#include "fuse/hidden_files.hpp"

#include <fmt/core.h>

namespace nfsrdma::fuse {
namespace {

// Administrators' clean-up scripts know the prefix.
std::string hidden_name_for(Volume& volume, const Node& node) {
    return fmt::format(".nfs{:016x}{:08x}", node.attributes.fileid, volume.environment.random.next());
}

// The last close may have come while the name was being made.
io::Task<void> keep_until_closed(Request& request, Node& node, const NodeRef& directory,
                                 const std::string& name) {
    if (node.opens + node.closes > 0) {
        node.hidden = std::make_unique<HiddenName>(HiddenName{directory, name, request.credential()});
        co_return {};
    }
    const Caller caller = request.caller();
    co_return co_await request.volume.backend().remove(caller, directory->handle, name, false);
}

} // namespace

io::Task<bool> needs_hiding(Request& request, NodeRef node) {
    if (!node) co_return false;
    while (node->closes > 0) co_await request.volume.closed_a_file.wait();
    if (node->opens == 0 || node->hidden) co_return false;
    const Caller caller = request.caller();
    const Result<Attributes> attributes =
        co_await request.volume.backend().get_attributes(caller, node->handle);
    co_return attributes && attributes->links == 1;
}

io::Task<void> hide_file(Request& request, Node& node, const NodeRef& directory, const std::string& name) {
    const std::string hidden = hidden_name_for(request.volume, node);
    const Caller caller = request.caller();
    CO_TRY(
        co_await request.volume.backend().rename(caller, directory->handle, name, directory->handle, hidden));
    co_return co_await keep_until_closed(request, node, directory, hidden);
}

// A link keeps the open target alive, so that other clients never see its name missing.
io::Task<void> rename_over_open_file(Request& request, const Node& from, const std::string& from_name,
                                     const NodeRef& to, const std::string& to_name, Node& target) {
    Backend& backend = request.volume.backend();
    const Caller caller = request.caller();
    const std::string hidden = hidden_name_for(request.volume, target);
    const Result<Attributes> linked = co_await backend.link(caller, target.handle, to->handle, hidden);
    if (!linked) CO_TRY(co_await backend.rename(caller, to->handle, to_name, to->handle, hidden));

    const Result<void> renamed = co_await backend.rename(caller, from.handle, from_name, to->handle, to_name);
    if (renamed) co_return co_await keep_until_closed(request, target, to, hidden);
    auto undoing = linked ? backend.remove(caller, to->handle, hidden, false)
                          : backend.rename(caller, to->handle, hidden, to->handle, to_name);
    (void)co_await undoing;
    co_return renamed;
}

io::Task<void> await_hidden_files(Volume& volume) {
    while (volume.hidden_files_closing > 0) co_await volume.closed_a_file.wait();
    co_return {};
}

// The kernel releases a closed file only once its read-ahead has ended.
io::Task<void> await_emptying(Volume& volume, const NodeRef& directory) {
    constexpr std::chrono::milliseconds pause{20};
    constexpr int most_pauses = 500;
    constexpr int pauses_after_reads = 3;
    const auto is_hidden_there = [&](const OpenHandle& each) {
        return each.node->hidden && each.node->hidden->directory == directory;
    };
    for (int pauses = 0, quiet = 0; pauses < most_pauses && quiet < pauses_after_reads; ++pauses) {
        if (std::ranges::none_of(volume.open_files, is_hidden_there)) break;
        quiet = volume.read_budget.used() > 0 ? 0 : quiet + 1;
        co_await volume.closed_a_file.wait_at_most(pause);
    }
    co_return co_await await_hidden_files(volume);
}

} // namespace nfsrdma::fuse
