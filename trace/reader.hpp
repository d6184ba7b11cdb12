// The reading side of a client's event ring.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/schema.hpp"

namespace nfsrdma::trace {

// Failures throw std::runtime_error: readers are tools, never part of a client.
class Reader {
public:
    // Starts at the oldest record that the ring still holds.
    explicit Reader(const std::string& path);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

    uint32_t pid() const { return pid_; }
    // The file's name without its suffix, which tells apart the clients of one process.
    const std::string& id() const { return id_; }
    std::string source() const;
    std::string mountpoint() const;
    std::string transport() const;
    bool client_is_alive() const;
    const Schema& schema() const { return schema_; }
    // Live, and no more to be trusted than the rest of the file.
    std::span<const RingFile> rings() const { return {ring_.get(), cursors_.size()}; }

    void request_disconnect(uint16_t path);
    bool request_is_pending() const;

    // Switches an event on until this reader is destroyed or its process dies.
    void enable(size_t event);
    // The client's own switch, which outlasts every reader.
    void set_lasting(size_t event, bool on);
    // False once something else has switched off what this reader switched on, or spoilt the header.
    bool is_intact() const;
    void skip_to_now();
    // Has a mount emit fuse_caller and fuse_file afresh.
    void ask_for_names();

    // What was written since the last call, in the order of time. Overwritten records come as one event named
    // `lost`.
    std::vector<Record> read_records();
    std::vector<DecodedEvent> read();

private:
    struct Descriptor {
        explicit Descriptor(const std::string& path);
        Descriptor(const Descriptor&) = delete;
        Descriptor& operator=(const Descriptor&) = delete;
        ~Descriptor();
        int fd;
    };
    struct Unmap {
        size_t size;
        void operator()(RingFile* ring) const;
    };
    using Mapping = std::unique_ptr<RingFile, Unmap>;

    // How far one thread's records have been read.
    class Cursor {
    public:
        explicit Cursor(RingFile& ring);
        void skip_to_now();
        std::vector<Record> read();

    private:
        std::optional<uint64_t> credible_count() const;
        std::optional<Record> copy_record(uint64_t sequence);

        RingFile* ring_;
        uint64_t next_ = 0;
        bool count_was_corrupt_ = false;
    };

    static Mapping map(int fd);
    int claim_free_slot();

    Descriptor file_;
    Mapping ring_;
    Schema schema_;
    uint32_t pid_;
    std::string id_;
    std::vector<Cursor> cursors_;
    std::optional<int> slot_;
    std::vector<size_t> enabled_;
};

} // namespace nfsrdma::trace
