# shellcheck shell=bash
# Loads mlx5_core, runs taps.sh or cable.sh, unloads it and reads the kernel's log.

# The interface that the functions work on.
link=

statistic() {
    ethtool -S "$link" | awk -v name="$1:" '$1 == name { print $2 }'
}

# raises STATISTIC COMMAND...: Linux's own count shows that the command took the intended path.
raises() {
    local name=$1 before
    shift
    before=$(statistic "$name")
    "$@"
    [ "$(statistic "$name")" -gt "$before" ] || fail "$name stayed at $before during: $*"
}

reaches() {
    ping -q -c 1 -W 1 "$1" >/dev/null
}

# no_damaged_frames [WRAPPER...]: TCP would hide a damaged frame by sending it again.
no_damaged_frames() {
    "$@" nstat --ignore --zeros --noupdate |
        awk '/CsumErrors|InHdrErrors|InTruncatedPkts/ && $2 { print; found = 1 } END { exit found }'
}

clean_log() {
    local unexplained
    dmesg --level=emerg,alert,crit,err,warn | sed -n '/mlx5\|eth[0-9]\|WARNING\|BUG\|DMAR/p' >/tmp/warnings
    unexplained=$(grep -vEf <(grep '^[^#]' "$SCENARIO/explained.txt") /tmp/warnings) || [ $? = 1 ]
    [ -z "$unexplained" ] || fail "the kernel logged:"$'\n'"$unexplained"
}

step 120 modprobe mlx5_core

# shellcheck source=/dev/null
. "$SCENARIO/$1.sh"
step 10 no_damaged_frames
step 120 modprobe --remove mlx5_core
step 10 clean_log
