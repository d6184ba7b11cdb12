// The rules that say what happens to the coming calls.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace nfsrdma::relay {

// "This many" is the value of the rule.
#define RELAY_FAULTS(X)                                                                             \
    X(delay)              /* the call takes this many milliseconds longer to execute */             \
    X(hold)               /* it goes on executing until the command `release` */                    \
    X(drop_reply)         /* it executes, and is never answered */                                  \
    X(disconnect_before)  /* the connection ends, and the call does not execute */                  \
    X(disconnect_after)   /* it executes, and the connection ends in place of the reply */          \
    X(credits)            /* the reply grants this many */                                          \
    X(fresh_verifier)     /* the write verifier is one that was never seen before */                \
    X(long_segment)       /* the returned chunk claims more bytes than were offered */              \
    X(long_data)          /* READ's result claims more bytes than were asked for */                 \
    X(wrong_pad)          /* READ's chunk has length % 4 bytes of pad, as nfs-ganesha's has */      \
    X(wrong_byte)         /* the first byte in READ's chunk is another */                           \
    X(needs_pad_room)     /* a Write chunk with no room for READ's pad is refused, as by illumos */ \
    X(cached_by_port)     /* the source port is part of the reply cache's key, as in nfs-ganesha */ \
    X(write_beyond)       /* an RDMA Write runs over the end of the chunk */                        \
    X(write_before)       /* an RDMA Write begins before the chunk */                               \
    X(read_beyond)        /* an RDMA Read runs over the end of the Read chunk */                    \
    X(read_write_only)    /* an RDMA Read of a Write or Reply chunk */                              \
    X(write_read_only)    /* an RDMA Write into the Read chunk */                                   \
    X(write_after_reply)  /* an RDMA Write into the chunk, right behind the reply */                \
    X(write_at_next_call) /* the same, once the connection's next call arrives */                   \
    X(unknown_xid)        /* this many replies to no call go first */                               \
    X(repeated_xid)       /* the reply is sent twice */                                             \
    X(mismatched_xid)     /* the RPC message's XID differs from the transport header's */           \
    X(foreign_key)        /* the reply invalidates the key of another call, which is waiting */     \
    X(bad_crc)            /* the reply's first frame is damaged */                                  \
    X(endless_read_list)  /* the list fills the Send, and has no end */                             \
    X(endless_write_list) /* likewise */                                                            \
    X(endless_segments)   /* a Write chunk claims 2^32 - 1 segments */                              \
    X(truncated_header)   /* the Send ends before the chunk lists */                                \
    X(oversized_send)     /* the Send is longer than any Receive */                                 \
    X(stuck_cookie)       /* every page of a directory ends on the same cookie */                   \
    X(endless_directory)  /* every page has new entries, and none is the last */                    \
    X(unterminated_page)  /* a page's list of entries runs off the end of the reply */              \
    X(slash_in_name)      /* a directory entry's name leads out of the directory */

enum class Fault : uint8_t {
#define RELAY_ENUMERATOR(name) name,
    RELAY_FAULTS(RELAY_ENUMERATOR)
#undef RELAY_ENUMERATOR
};

std::string_view name_of(Fault fault);
std::optional<Fault> fault_named(std::string_view name);

// What is to befall one call, each with its rule's value.
using Faults = std::map<Fault, uint32_t>;

struct Rule {
    Fault fault;
    uint32_t value = 0;
    std::string address;   // empty: any
    std::string procedure; // empty: any
    uint64_t calls_left = UINT64_MAX;
    uint32_t calls_to_skip = 0;
};

class Script {
public:
    void add(Rule rule) { rules_.push_back(std::move(rule)); }
    void clear() { rules_.clear(); }
    // Uses up one call of each rule that matches. Of two rules for one fault, the later gives the value.
    Faults faults_for(std::string_view address, std::string_view procedure);

private:
    std::vector<Rule> rules_;
};

} // namespace nfsrdma::relay
