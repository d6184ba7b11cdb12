// Whether two places hold one file, whichever names, versions or mounts lead to them.
#pragma once

#include "cli/tree.hpp"

namespace nfsrdma::cli {

// By inode number and time of change. False is no proof, since a mount may alter either.
bool is_same_file(const Place& one, const Place& other);

// False only if their inode numbers tell two files apart.
bool may_be_same_file(const Place& one, const Attributes& of_one, const Place& other,
                      const Attributes& of_other);

// Whether both are one name in one folder. It makes a file beside `target` for a moment, and is false if it
// cannot.
bool is_same_name(const Place& source, const Place& target);

// `follow` gives the place behind the link.
bool link_leads_to(const std::function<Place()>& follow, const Place& file);

// Or is the folder `outer` itself.
bool is_inside(const Place& inner, const Place& outer);

} // namespace nfsrdma::cli
