#include "trace/stat/audit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace nfsrdma::trace {

std::string Findings::summary() const {
    const std::string counts = fmt::format("{} calls, {} keys, {} offences", calls, keys, offences);
    return lost == 0 ? counts : fmt::format("{}; incomplete, since {} records were lost", counts, lost);
}

struct Audit::Rule {
    std::string_view event;
    Step step;
    std::string_view field;
};

const std::vector<Audit::Rule>& Audit::rules() {
    static const std::vector<Rule> table{
        {"xprtrdma_op_allocate", Step::allocate, "request"},
        {"xprtrdma_op_free", Step::free, ""},
        {"xprtrdma_post_send", Step::send, ""},
        {"xprtrdma_mr_map", Step::map, "handle"},
        {"xprtrdma_mr_unmap", Step::unmap, "handle"},
        {"xprtrdma_mr_localinv", Step::invalidate, "handle"},
        {"xprtrdma_mr_remoteinv", Step::invalidate, "handle"},
        {"xprtrdma_mr_recycle", Step::recycle, "handle"},
        {"rpc_done", Step::done, ""},
    };
    return table;
}

std::vector<std::string> Audit::events() {
    std::vector<std::string> names;
    for (const Rule& rule : rules()) names.emplace_back(rule.event);
    return names;
}

Audit::Audit(const Schema& schema, Findings& findings) : schema_(schema), findings_(findings) {
    for (const Rule& rule : rules()) {
        meanings_.at(schema.number_of(rule.event)) = {
            rule.step, rule.field.empty() ? 0 : schema.word_of(rule.event, rule.field)};
    }
}

std::vector<std::string> Audit::take(const Record& record) {
    if (record.event == lost_event) {
        findings_.lost += std::min(record.words[0], UINT64_MAX - findings_.lost);
        calls_.clear();
        return {};
    }
    const Step step = record.event < max_events ? meanings_[record.event].step : Step::other;
    if (step == Step::other) return {};
    const uint64_t id = uint64_t{record.task} << 32 | record.xid;
    const auto entry = step == Step::allocate ? calls_.try_emplace(id).first : calls_.find(id);
    if (entry == calls_.end()) return {};

    Call& call = entry->second;
    std::vector<std::string> found;
    if (step == Step::done) {
        found = check_completion(call, record);
        ++findings_.calls;
        calls_.erase(entry);
    } else {
        auto held = std::ranges::find(call, record.path, &Holdings::path);
        if (held == call.end() && step != Step::allocate) return {};
        if (held == call.end()) held = call.insert(held, {record.path});
        if (auto offence = check(*held, record)) found.push_back(std::move(*offence));
    }
    for (std::string& offence : found)
        offence = fmt::format("task:{} xid={:#010x} {}", record.task, record.xid, offence);
    findings_.offences += found.size();
    return found;
}

std::optional<std::string> Audit::check(Holdings& held, const Record& record) {
    const auto [step, word] = meanings_[record.event];
    const uint64_t subject = record.words[word];
    const auto key = std::ranges::find(held.keys, subject, &Key::handle);
    if (step == Step::allocate) {
        held.was_sent = false;
        if (const auto former = std::exchange(held.request, subject))
            return fmt::format("took another request buffer without freeing req={}", *former);
    } else if (step == Step::free) {
        if (!std::exchange(held.request, std::nullopt)) return "freed its request buffer twice";
    } else if (step == Step::send) {
        held.was_sent = true;
    } else if (step == Step::map) {
        held.keys.push_back({subject, false});
        ++findings_.keys;
    } else if (key == held.keys.end()) {
        return fmt::format("had {} for key {:#010x}, which is not its own", schema_.name(record.event),
                           subject);
    } else if (step == Step::unmap) {
        // A key that was never sent was never made valid.
        const bool is_valid = held.was_sent && !key->is_invalid;
        held.keys.erase(key);
        if (is_valid) return fmt::format("released key {:#010x} without invalidating it", subject);
    } else if (std::exchange(key->is_invalid, true) && step != Step::recycle) {
        return fmt::format("invalidated key {:#010x} twice", subject);
    }
    return std::nullopt;
}

std::vector<std::string> Audit::check_completion(const Call& call, const Record& record) const {
    const auto procedure = [&] { return schema_.decode(record)["procedure"].text; };
    std::vector<std::string> found;
    for (const Holdings& held : call) {
        if (held.request) {
            found.push_back(fmt::format("{} completed without freeing req={} on path {}", procedure(),
                                        *held.request, held.path));
        }
        for (const Key& key : held.keys) {
            found.push_back(fmt::format("{} completed while key {:#010x} was still {} on path {}",
                                        procedure(), key.handle, key.is_invalid ? "mapped" : "valid",
                                        held.path));
        }
    }
    return found;
}

} // namespace nfsrdma::trace
