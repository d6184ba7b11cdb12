#include "tests/differential/trial.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace nfsrdma::differential {

std::string Call::text() const {
    return fmt::format("{}: {}({})", users.at(user).name, kind, arguments);
}

std::string Difference::signature() const {
    if (!mismatch.fact.empty()) return fmt::format("{}: {} differs", kind, mismatch.fact);
    return fmt::format("{}: ours {}, kernel's {}", kind, ours.verdict(), kernels.verdict());
}

Trial::Trial(Sides& sides, Setting setting, bool tells) : sides_(sides), tells_(tells), record_{setting} {
    static unsigned serial = 0;
    const std::string name = fmt::format("{}-{}", getpid(), ++serial);
    for (Side* side : {&sides.ours, &sides.kernels}) side->enter(name, setting.folder_mode, setting.has_acls);
    if (tells) fmt::print("    in a folder of root:{} with mode {:04o}\n", team, setting.folder_mode);
}

std::pair<Outcome, Outcome> Trial::on_both(const Call& call) {
    Actor& our_actor = sides_.ours.actors[call.user];
    Actor& kernels_actor = sides_.kernels.actors[call.user];
    our_actor.start(call.work);
    kernels_actor.start(call.work);
    std::optional<Outcome> ours = our_actor.finish();
    std::optional<Outcome> kernels = kernels_actor.finish();
    if (!ours || !kernels)
        throw std::runtime_error(
            fmt::format("{} hangs on {} mount", call.text(), ours ? "the kernel's" : "our"));
    return {std::move(*ours), std::move(*kernels)};
}

bool Trial::make(const Call& call) {
    if (have_parted_) return false;
    // Only the kernel's client is waited for. No program would wait for ours.
    if (call.effect == Effect::tree) sides_.kernels.await_silly_names();
    const auto [ours, kernels] = on_both(call);
    const bool succeeded = ours.error == 0 && kernels.error == 0;
    record_.calls.push_back(call);
    record_.successes.push_back(succeeded);
    if (tells_) fmt::print("{:7} {} = {}\n", calls_made(), call.text(), kernels.text());

    if (!agree(call.kind, call.text(), ours, kernels)) {
        const bool both_failed = ours.error != 0 && kernels.error != 0;
        have_parted_ = !both_failed && (call.effect != Effect::none || succeeded);
    }
    if (call.effect == Effect::tree && !have_parted_) {
        for (Side* side : {&sides_.ours, &sides_.kernels}) side->rescan();
        compare_trees((succeeded ? "tree after " : "tree after a refused ") + call.kind, call.text(), false);
    }
    if (call.effect != Effect::none) sides_.kernels.review_holds();
    return succeeded && !have_parted_;
}

bool Trial::agree(const std::string& kind, const std::string& call, const Outcome& ours,
                  const Outcome& kernels) {
    const std::optional<Mismatch> mismatch = compare(ours, kernels);
    if (!mismatch) return true;
    record_.differences.push_back(
        {kind, call, ours, kernels, *mismatch, calls_made(), !sides_.kernels.once_silly.empty()});
    if (tells_) {
        fmt::print("DIFFERS {} {}\n        ours:     {}\n        kernel's: {}\n", call, mismatch->detail,
                   ours.text(), kernels.text());
    }
    return false;
}

void Trial::compare_trees(const std::string& kind, const std::string& call, bool in_full) {
    const auto describe = [in_full](const Side& side, const std::string& path) -> Outcome {
        const Node* node = side.tree.at(path);
        if (node == nullptr) return {ENOENT, {}};
        if (!in_full) return outline_of(*node);
        const ino_t inode = node->status.st_ino;
        return contents_of(side.on_server, *node, side.has_sure_links(inode) || side.tree.silly.empty(),
                           side.has_sure_time(inode, node->status.st_mode));
    };
    std::set<std::string> paths;
    for (const Side* side : {&sides_.ours, &sides_.kernels}) {
        for (const auto& [path, node] : side->tree.named) paths.insert(path);
    }
    for (const std::string& path : paths) {
        have_parted_ = !agree(kind, fmt::format("{}; on the server, \"{}\"", call, shown(path)),
                              describe(sides_.ours, path), describe(sides_.kernels, path));
        if (have_parted_) return;
    }
}

void Trial::close_everything() {
    for (size_t user = 0; user < users.size(); ++user) {
        const Actor& actor = sides_.kernels.actors[user];
        for (size_t slot = 0; slot < actor.mappings.size(); ++slot) {
            if (actor.mappings[slot].start == nullptr) continue;
            make({user, "munmap", fmt::format("map{}", slot), Effect::state,
                  [slot](Actor& self) { return self.unmap(slot); }});
        }
        for (size_t slot = 0; slot < actor.descriptors.size(); ++slot) {
            if (actor.fd(slot) < 0) continue;
            make({user, "close", fmt::format("fd{}", slot), Effect::state,
                  [slot](Actor& self) { return self.close(slot); }});
        }
    }
}

void Trial::compare_silly_names() {
    constexpr int most_pauses = 500;
    sides_.kernels.rescan();
    sides_.kernels.await_silly_names();
    sides_.ours.rescan();
    const auto excess = [this] { return sides_.ours.tree.silly.size() > sides_.kernels.tree.silly.size(); };
    for (int pauses = 0; pauses < most_pauses && excess(); ++pauses) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        sides_.ours.rescan();
    }
    const auto count = [](const Side& side) {
        return Outcome().with("silly names", std::to_string(side.tree.silly.size()));
    };
    if (excess()) agree("final tree", "at the end", count(sides_.ours), count(sides_.kernels));
}

Record Trial::finish() {
    close_everything();
    if (!have_parted_) {
        compare_silly_names();
        compare_trees("final tree", "at the end", true);
    }
    for (Side* side : {&sides_.ours, &sides_.kernels}) side->leave();
    return std::move(record_);
}

} // namespace nfsrdma::differential
