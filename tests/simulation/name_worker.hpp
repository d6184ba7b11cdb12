// Makes, renames and removes names, each of which it uses once, so that the server can tell a repeat.
#pragma once

#include "tests/simulation/worker.hpp"

namespace nfsrdma::simulation {

class NameWorker final : public Worker {
public:
    NameWorker(Stack& stack, std::string prefix) : Worker(stack), prefix_(std::move(prefix)) {}

private:
    void operate() override {
        Backend& backend = *stack_.backend;
        const size_t kind = dice_.below(100);
        if (name_.empty()) {
            make();
        } else if (kind < 35) {
            old_name_ = std::exchange(name_, fresh_name());
            change("renames", ENOENT,
                   backend.rename(stack_.caller(), stack_.root, old_name_, stack_.root, name_, {}));
        } else if (kind < 70) {
            old_name_ = std::exchange(name_, "");
            change("removals", ENOENT,
                   backend.remove(stack_.caller(), stack_.root, old_name_, node_.type == FileType::directory,
                                  {}));
        } else if (kind < 90 && node_.type == FileType::symlink) {
            read_link();
        } else {
            list();
        }
    }

    std::string fresh_name() { return prefix_ + std::to_string(++names_used_); }

    // A long link makes a long call, which goes in a Read chunk at position zero.
    void make() {
        name_ = fresh_name();
        old_name_.clear();
        node_ = {dice_.pick({FileType::directory, FileType::symlink}), 0777};
        if (node_.type == FileType::symlink)
            node_.link_target = std::string(dice_.between(1, max_link_length - 100), 'l') + name_;
        change("names made", EEXIST, stack_.backend->make_node(stack_.caller(), stack_.root, name_, node_));
    }

    // A repeat fails with `if_repeated`, which only a server that has lost its replies may cause.
    template <class T>
    void change(std::string_view what, int if_repeated, io::Task<T> task) {
        const Storage& storage = stack_.storage;
        launch(what, Patience::may_give_up, std::move(task),
               [this, &storage, if_repeated, amnesias = storage.amnesias](const Result<T>& outcome,
                                                                          bool gave_up) {
                   const bool is_repeat =
                       !outcome && outcome.error().code() == if_repeated && storage.amnesias != amnesias;
                   if (is_repeat) world_.note("changes repeated across a restart");
                   require_success(outcome, gave_up || is_repeat);
                   if (gave_up) name_.clear();
                   require(gave_up || (!storage.names.contains(old_name_) &&
                                       storage.names.contains(name_) != name_.empty()),
                           "a change that was acknowledged has not been made");
               });
    }

    void read_link() {
        link_ = Storage::handle_of(stack_.storage.names.at(name_));
        launch("links read", Patience::may_give_up, stack_.backend->read_link(stack_.caller(), link_),
               [this](const Result<std::string>& target, bool gave_up) {
                   require_success(target, gave_up);
                   require(!target || *target == node_.link_target, "a link has the wrong target");
               });
    }

    // The files' names sort first, and never go.
    void list() {
        launch("listings", Patience::may_give_up,
               stack_.backend->read_directory(stack_.caller(), stack_.root, start_, dice_.percent(50)),
               [this](const Result<DirectoryPage>& page, bool gave_up) {
                   require_success(page, gave_up);
                   require(!page || (!page->entries.empty() &&
                                     page->entries[0].name == stack_.storage.names.begin()->first),
                           "a listing is wrong");
               });
    }

    std::string prefix_;
    size_t names_used_ = 0;
    std::string name_; // exists, unless it is empty
    std::string old_name_;
    NewNode node_;
    FileHandle link_;
    const DirectoryCursor start_{};
};

} // namespace nfsrdma::simulation
