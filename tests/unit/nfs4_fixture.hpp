// An NFSv4 mount of the scripted server, over a transport that can hold, lose and damage messages.
#pragma once

#include <fcntl.h>

#include "lib/nfs4/backend.hpp"
#include "lib/vfs/operations.hpp"
#include "tests/unit/nfs4_server.hpp"
#include "tests/unit/test_call.hpp"

namespace nfsrdma::test {

class ScriptedTransport final : public rpc::Transport {
public:
    ScriptedTransport(io::Loop& loop, Nfs4Server& server) : loop_(loop), server_(server) {}

    void connect() override {
        is_open_ = true;
        if (!is_dead) loop_.post(connected_);
    }
    void disconnect(const Error& reason) override {
        if (!std::exchange(is_open_, false)) return;
        connected_.unlink();
        for (const Message& message : std::exchange(messages_, {}))
            observer().on_lost(*message.call, rpc::Loss::possibly_executed);
        observer().on_disconnected(reason);
    }
    void submit(rpc::Call& call) override {
        xdr::Encoder measure;
        call.encode(measure);
        Blob bytes(measure.size());
        xdr::Encoder encoder(bytes);
        call.encode(encoder);
        call.sent = true;
        messages_.push_back({&call, std::move(bytes), call.procedure.name == holds_calls});
        loop_.post(carry_);
    }
    const io::Address& peer() const override { return peer_; }
    std::string describe() const override { return "scripted"; }

    void break_off() { disconnect(Error(Layer::transport, ECONNRESET)); }
    // Lets the held messages go on.
    void release() {
        for (Message& message : messages_) message.is_held = false;
        loop_.post(carry_);
    }
    size_t unanswered() const { return messages_.size(); }
    Blob call_back(const Blob& message) { return observer().on_callback(message); }

    bool is_dead = false;
    // By the name of the COMPOUND: before the server sees it, and after.
    std::string holds_calls, holds_replies;
    // Changes the next reply's results.
    std::function<void(Blob&)> damage;

private:
    struct Message {
        rpc::Call* call;
        Blob bytes;
        bool is_held = false;
        bool is_reply = false;
    };

    void report_connected() { observer().on_connected(); }

    void carry() {
        if (is_dead) return;
        for (Message& message : std::exchange(messages_, {})) {
            if (!message.is_held && !message.is_reply) execute(message);
            if (message.is_held) {
                messages_.push_back(std::move(message));
            } else {
                xdr::Decoder decoder(message.bytes);
                observer().on_finished(*message.call, message.call->decode(decoder));
            }
        }
    }

    void execute(Message& message) {
        WordReader in(message.bytes);
        const bool is_null = in.last_of(6) == 0;
        in.skip(4); // AUTH_NONE, twice
        Blob results = is_null ? Blob() : server_.execute(in);
        if (damage) std::exchange(damage, nullptr)(results);
        message.bytes = reply_header(message.call->xid()) + results;
        message.is_reply = true;
        message.is_held = message.call->procedure.name == holds_replies;
    }

    io::Loop& loop_;
    Nfs4Server& server_;
    io::Address peer_ = loopback();
    bool is_open_ = false;
    std::vector<Message> messages_;
    io::Work connected_{io::Callback::to<&ScriptedTransport::report_connected>(this)};
    io::Work carry_{io::Callback::to<&ScriptedTransport::carry>(this)};
};

class Nfs4Test : public LoopTest {
protected:
    static constexpr uint32_t file_number = 2;

    // With the client closed, whatever a test left waiting must end.
    void TearDown() override {
        if (client) client->close(Error(Layer::usage, ESHUTDOWN));
        advance(5s, 5);
        for (const auto& file : open_files) EXPECT_FALSE(is_pending(run(file->close())));
        open_files.clear();
        if (files) (void)run(files->drain());
        EXPECT_FALSE(backend && is_pending(run(backend->unmount())));
    }

    Result<void> try_mount() {
        auto transport = std::make_unique<ScriptedTransport>(*loop, server);
        link = transport.get();
        more_links.insert(more_links.begin(), std::move(transport));
        client = std::make_unique<rpc::Client>(environment, std::exchange(more_links, {}), policy);
        TRY(run(client->connect()));
        TRY_ASSIGN(backend,
                   run(nfs4::mount(environment, *client, options, credential, 2, loop->now() + 20s)));
        files = std::make_unique<vfs::Superblock>(environment, *backend, options);
        advance(1s);
        server.asked.clear();
        server.ran.clear();
        server.uses.clear();
        return {};
    }
    void mount() { ASSERT_TRUE(succeeded(try_mount())); }
    void mount_soft() {
        policy = {.timeout = 2s, .soft_error = ETIMEDOUT, .retransmissions = 0};
        mount();
    }

    // Lets time pass until the task ends, but for less than a lease.
    template <class T>
    Result<T> await(const std::shared_ptr<Result<T>>& outcome) {
        settle();
        for (int step = 0; step < 1000 && is_pending(*outcome); ++step) advance(50ms);
        return std::move(*outcome);
    }
    template <class T>
    Result<T> run(io::Task<T> task) {
        return await(launch(std::move(task)));
    }

    void break_connection() { link->break_off(); }

    static FileHandle handle_of(uint32_t number) {
        FileHandle made;
        made.assign(words({number}));
        return made;
    }
    vfs::Inode& inode(uint32_t number = file_number) {
        return *inodes_.emplace_back(files->inode_for({handle_of(number), {}}));
    }
    bool is_delegated() { return backend->delegation_of(inode()) != DelegationId::none; }
    io::Task<std::unique_ptr<vfs::OpenFile>> opening(int flags, uint32_t number = file_number) {
        return vfs::open(inode(number), credential, flags);
    }
    vfs::OpenFile& keep(Result<std::unique_ptr<vfs::OpenFile>> opened) {
        return *open_files.emplace_back(value_of(std::move(opened)));
    }
    vfs::OpenFile& open(int flags = O_RDWR, uint32_t number = file_number) {
        return keep(run(opening(flags, number)));
    }
    // It lives as long as the fixture, and so outlasts a call that a failed test leaves behind.
    io::Slice buffer(Blob bytes) { return slice_of(buffers_.emplace_back(std::move(bytes))); }
    io::Task<void> write(vfs::OpenFile& file, uint64_t offset, std::string_view text) {
        return file.write_through(offset, buffer(bytes_of(text)));
    }
    io::Task<size_t> read(vfs::OpenFile& file) { return file.read(0, buffer(Blob(64))); }
    io::Task<Attributes> stat() { return vfs::get_attributes(inode(), {credential.get()}); }
    io::Task<void> chmod() { return vfs::set_attributes(inode(), {credential.get()}, mode_, nullptr); }
    Result<void> lock(vfs::OpenFile& file, LockType type) {
        return run(vfs::set_lock(file, FileLock::of(type, 0, 10), nullptr));
    }

    Nfs4Server server;
    Blob& contents = server.files[file_number];
    const FileHandle handle = handle_of(file_number);
    rpc::RetryPolicy policy;
    Options options{.path = "/", .domain = "test", .gather = true};
    rpc::SharedCredential credential =
        std::make_shared<rpc::Credential>(rpc::AuthFlavor::none, rpc::Identity{});
    ScriptedTransport* link = nullptr;
    std::vector<std::unique_ptr<rpc::Transport>> more_links; // for the next mount
    std::unique_ptr<rpc::Client> client;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<vfs::Superblock> files;
    std::vector<std::unique_ptr<vfs::OpenFile>> open_files;

private:
    std::vector<vfs::InodeRef> inodes_;
    std::deque<Blob> buffers_;
    const AttributeChanges mode_{.permissions = 0600};
};

} // namespace nfsrdma::test
