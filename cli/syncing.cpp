// sync's operands, which mean what they do to rsync.
#include "cli/identity.hpp"
#include "cli/leftovers.hpp"
#include "cli/operands.hpp"
#include "cli/options.hpp"
#include "cli/synchronizer.hpp"

namespace nfsrdma::cli {
namespace {

// A folder that may be written but not read keeps its leftovers.
std::vector<Entry> leftovers_beside(const Place& place) {
    std::vector<Entry> entries;
    try {
        entries = place.tree->list(place.parent().path);
    } catch (const Failure& failure) {
        if (failure.code != EACCES) throw;
    }
    const std::string own = leftover_prefix(last_name_of(place.path));
    std::erase_if(entries, [&](const Entry& entry) {
        return prefix_of_leftover(entry.name) != own || S_ISDIR(entry.attributes.mode);
    });
    return entries;
}

void refuse_overlap(const Operand& source, const Place& nearest_folder, const Synchronizer::Pair& top) {
    const auto refuse = [&](const char* why) { throw Failure(EINVAL, "sync", source.place.describe(), why); };
    if (top.existing && is_same_file(source.place, top.to)) refuse("it is its own target");
    if (source.is_folder() && is_inside(nearest_folder, source.place))
        refuse("it would be copied into itself");
    if (top.existing && S_ISDIR(top.existing->mode) &&
        is_inside(source.is_folder() ? source.place : source.place.parent(), top.to))
        refuse("it lies inside its target");
}

void synchronize(const Invocation& invocation, const Filter& filter, Report& report) {
    // Source and target do not overlap, so nothing that it replaces is open here.
    Operands operands(join_options("nosillyrename", invocation.options));
    const Operand source = operands.locate_existing(invocation.operands.front(), Follow::no);
    Operand target = operands.locate(invocation.operands.back(), Follow::no);
    if (target.is_link()) {
        if (Operand behind = operands.locate(invocation.operands.back(), Follow::yes); behind.is_folder())
            target = std::move(behind);
    }
    const bool is_contents = source.is_folder() && (source.demands_folder || source.name.empty());
    const bool target_is_folder = source.is_folder() || target.is_folder() || target.demands_folder;
    if (target_is_folder && target.attributes && !target.is_folder())
        throw Failure(ENOTDIR, "sync into", target.place.describe());

    const bool goes_inside = target_is_folder && !is_contents;
    const Place to = goes_inside ? target.place.child(source.name) : target.place;
    Synchronizer::Pair top{source.place, *source.attributes, to, target.attributes ? to.find() : std::nullopt,
                           is_contents ? "" : "/" + source.name};
    refuse_overlap(source, target.is_folder() ? target.place : target.place.parent(), top);
    if (!invocation.dry_run) {
        if (goes_inside && !target.attributes) {
            to.tree->make_folder(target.place.path, 0777);
            to.tree->sync_folder(target.place.parent().path);
        }
        top.folder = std::make_shared<SyncFolder>(to.parent());
        if (!source.is_folder()) top.leftovers = leftovers_beside(to);
    }
    Synchronizer(invocation, filter, report).run(std::move(top));
}

} // namespace

void sync_files(const Invocation& invocation) {
    check_operands("sync", invocation);
    const Filter filter(invocation.rules);
    Report report(invocation, Report::Command::sync);
    report.run([&] { synchronize(invocation, filter, report); });
}

} // namespace nfsrdma::cli
