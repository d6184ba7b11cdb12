// Sources, URLs and options. The input is a source, a line end, and a list of options.
#pragma once

#include "lib/config/options.hpp"
#include "lib/config/text.hpp"
#include "tests/fuzz/target.hpp"

namespace nfsrdma::fuzz::options {

inline void check_usable(const Options& options) {
    const std::string path = options.path + "/";
    require(!options.host.empty() && options.path.starts_with('/') &&
                options.path.find("//") == std::string::npos && path.find("/./") == std::string::npos,
            "a source has no host, or a path that is not clean");
    for (const size_t size : {options.rsize, options.wsize, options.rdma.inline_size})
        require(size >= 1024 && size <= largest_transfer && size % 1024 == 0, "a size is out of range");
    require(options.rdma.credits > 0 && options.rdma.keys >= 2 && options.max_dirty > 0 &&
                !options.versions.empty() && options.effective_port() != 0 &&
                options.retry.timeout.count() > 0,
            "with these options no call could be made");
    require(options.retry.patience() >= options.retry.timeout, "a soft mount's patience overflowed");
    for (const Lifetimes& lifetimes : {options.mount.file_attributes, options.mount.directory_attributes})
        require(lifetimes.least.count() >= 0 && lifetimes.least <= lifetimes.most,
                "a cache's lifetimes are out of order");
}

inline auto essence_of(const Options& options) {
    return std::tuple(options.source(), options.protocol, options.port, options.versions, options.flavors,
                      options.uid, options.read_only, options.rsize, options.wsize, options.retry.soft_error);
}

inline bool run(Bytes input) {
    const std::string text = text_of(input);
    const size_t end = std::min(text.find('\n'), text.size());
    const std::string source = text.substr(0, end);
    const std::string list = text.substr(std::min(end + 1, text.size()));
    const Result<Options> strict = parse_options(source, list);
    if (!strict) {
        const std::string message = text::one_line(strict.error().message());
        require(strict.error().code() == EINVAL && !message.empty() && !has_control_characters(message),
                "a refusal is not one line with EINVAL");
        return false;
    }
    check_usable(*strict);
    const Result<Options> sloppy = parse_options(source, list, true);
    require(sloppy && essence_of(*sloppy) == essence_of(*strict),
            "being sloppy changed the meaning of valid options");
    return true;
}

inline std::vector<Blob> seeds() {
    std::vector<Blob> made;
    for (const std::string_view text : {
             "server:/export\nvers=4,minorversion=1,proto=rdma6,port=20049,provider=iwarp,nocrc,remoteinv=0",
             "[2001:db8::1]:/a/./b//"
             "c\nvers=3,tcp,mountport=20048,mountproto=udp,mounthost=other,nlmport=1,nolock",
             "nfs://server:2049/a%20b?version=4.2&uid=1000;gid=100\nsec=none,ro,sync,domain=example.org",
             "nfs://[fe80::1%25eth0]/export\nrsize=64k,wsize=1 MiB,inline=8K,maxdirty=1G,credits=64,keys=32",
             " 'server://export' "
             "\nsoft,softerr,hard,timeo=600,retrans=2,retry=5,bg,resvport,x-systemd.automount",
             "192.0.2.1:/\nactimeo=3,acregmin=1,acdirmax=9,noac,nocto,lookupcache=pos,local_lock=all,fsc",
             "server:/export\nsloppy,rsise=1,comment=\"a,b\",allow_other,nosuid,forcerdirplus",
             "server:/export\nnconnect=4,remoteports=192.0.2.1-192.0.2.3~192.0.2.9,max_reconnect_attempts=3",
             "server:/export\nlocalports=2001:db8::1-2001:db8::2,policy=roundrobin",
         })
        add(made.emplace_back(), view_of(text));
    return made;
}

} // namespace nfsrdma::fuzz::options
