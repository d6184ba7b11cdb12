# shellcheck shell=bash
# use_suite FOLDER SUITE: adds to apt_options what makes apt see that suite of Debian alone. It comes from the host's
# own mirror, with lists of its own in FOLDER, so that the host's apt never sees it.
use_suite() {
    local mirror kind
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p "$1"/{lists,archives}/partial
    for kind in deb deb-src; do
        echo "$kind [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main"
    done >"$1/sources.list"
    apt_options+=(-o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$1/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$1")
    apt-get "${apt_options[@]}" -qq --error-on=any update
}
