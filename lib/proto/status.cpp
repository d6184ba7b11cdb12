#include "lib/proto/status.hpp"

#include <algorithm>

namespace nfsrdma {

Error nfs_error(uint32_t status) {
    // The last four are BADHANDLE, NOTSUPP, SERVERFAULT and BADTYPE, which mknod(2) calls EPERM.
    static constexpr std::array<std::pair<uint32_t, int>, 24> codes{
        {{1, EPERM},         {2, ENOENT},         {5, EIO},           {6, ENXIO},    {13, EACCES},
         {17, EEXIST},       {18, EXDEV},         {19, ENODEV},       {20, ENOTDIR}, {21, EISDIR},
         {22, EINVAL},       {27, EFBIG},         {28, ENOSPC},       {30, EROFS},   {31, EMLINK},
         {63, ENAMETOOLONG}, {66, ENOTEMPTY},     {69, EDQUOT},       {70, ESTALE},  {71, EREMOTE},
         {10001, ESTALE},    {10004, EOPNOTSUPP}, {10006, EREMOTEIO}, {10007, EPERM}}};
    const auto* known = std::ranges::find(codes, status, &std::pair<uint32_t, int>::first);
    if (known != codes.end()) return {Layer::nfs, known->second, status};
    if (status == 10003) // BAD_COOKIE
        return {Layer::nfs, ESTALE, "the directory changed too much for its listing to go on", status};
    return {Layer::nfs, EIO, "the server answered with NFS status " + std::to_string(status), status};
}

} // namespace nfsrdma
