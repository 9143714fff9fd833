# shellcheck shell=bash
# Packages of Debian trixie and its backports, unpacked without touching the host. Source this.

# Downloads and whatever is built from them. Deleting it is always safe.
CACHE=${MLX_PMD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mlx-pmd}
KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# The mirror that the host's own apt uses.
debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$'
}

# Runs apt-get or apt-cache on a private state that knows trixie and trixie-backports.
trixie_apt() {
    local tool=$1 state=$CACHE/apt
    shift
    "$tool" -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/nonexistent \
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" \
        -o APT::Architecture=amd64 -o APT::Sandbox::User="$(id -un)" "$@"
}

# trixie_update [SUITE]: fetches the lists, with those of one more suite.
# shellcheck disable=SC2120
trixie_update() {
    local state=$CACHE/apt mirror suite
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    mirror=$(debian_mirror)
    for suite in trixie trixie-backports "$@"; do
        echo "deb [signed-by=$KEYRING] $mirror $suite main"
    done | sort -u >"$state/sources.list"
    trixie_apt apt-get -qq --error-on=any update
}

# trixie_dependency SUITE PACKAGE PATTERN: the dependency whose name matches, as NAME/SUITE.
trixie_dependency() {
    trixie_apt apt-cache depends "$2/$1" |
        awk -v pattern="$3" -v suite="$1" \
            '$1 == "Depends:" && $2 ~ pattern && !found++ { print $2 "/" suite } END { exit !found }'
}

# trixie_unpack FOLDER NAME/SUITE...
trixie_unpack() {
    local folder=$1 downloads package
    shift
    downloads=$(mktemp -d)
    (cd "$downloads" && trixie_apt apt-get -qq download "$@")
    mkdir -p "$folder"
    for package in "$downloads"/*.deb; do
        dpkg-deb -x "$package" "$folder"
    done
    rm -r "$downloads"
}
