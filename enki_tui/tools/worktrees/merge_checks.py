"""Parts of the script that merges a session's worktree: what stops a merge, and what the user has to be told."""

# Until git has finished, HEAD must not move, and the files may hold git's own conflict markers.
_UNFINISHED = r"""
stop_with() { printf '%s\0' "$@" > "$own/outcome"; exit; }
stop_if_unfinished() {
    local state
    for state in rebase-apply/applying:am rebase-apply:rebase rebase-merge:rebase MERGE_HEAD:merge \
        CHERRY_PICK_HEAD:cherry-pick REVERT_HEAD:revert 'sequencer:cherry-pick or revert' BISECT_LOG:bisect; do
        if [ -e "$(git rev-parse --git-path "${state%:*}")" ] ||
            [ "$(git rev-parse -q --verify --symbolic-full-name "${state%:*}")" = "${state%:*}" ]; then
            stop_with unfinished "$1" "${state#*:}"
        fi
    done
    if [ -n "$(git ls-files -u)" ]; then stop_with unfinished "$1" "conflict resolution"; fi
}
"""
# `start` is the project's commit from which the worktree began, and `home` the branch that it was on. Older worktrees
# have no record of those, but their branch's reflog has the commit.
# Of the commits that the project lacks, `foreign` are those that the worktree did not make. It may have merged them on
# purpose, so the user is only told, unless it has them just because of where it started.
_FOREIGN = r"""
read_history() {
    start= home=
    if [ -s "$own/start" ]; then
        read -r start home < "$own/start"
    else
        start=$(git log -g --no-show-signature --format='%H %gs' "refs/heads/$branch" -- 2>/dev/null |
            sed -n '$s/ branch: Created from HEAD$//p') || true
    fi
    git cat-file -e "$start" 2>/dev/null || start=
    git log -g --no-show-signature --format='%H %gs' HEAD -- > "$own/reflog" 2>/dev/null || true
    sed -nE '
        /^\w+ commit/!{/^\w+ (checkout|reset|Branch)|\((start|finish|abort)\)|: [Ff]ast-forward/d}
        s/ .+//p' "$own/reflog" > "$own/made"
    sed -nE 's/^\w+ checkout: moving from (\S+) to .*/\1/p' "$own/reflog" | sort -u > "$own/switched-from"
}
# Filters by the lines of a file. With an empty one grep would not read its input, which fails the pipe.
among() { awk 'FILENAME == ARGV[1] { listed[$0]; next } $0 in listed' "$1" -; }
not_among() { awk 'FILENAME == ARGV[1] { listed[$0]; next } !($0 in listed)' "$1" -; }
stop_if_from_elsewhere() {
    local sources=$start stray
    git rev-list --topo-order --right-only --cherry-pick "$head...$tip" | not_among "$own/made" > "$own/not-made"
    xargs -r git show -s --no-show-signature --format='%h %s' < "$own/not-made" | tr '\n' '\0' > "$own/foreign"
    if [ -z "$start" ] || [ ! -s "$own/foreign" ]; then return; fi
    if [ -z "$home" ] || ! git show-ref -q --verify "refs/heads/$home"; then
        home=$(git for-each-ref --contains "$start" --format='%(refname:lstrip=2)' refs/heads |
            not_among <(echo "$branch") | sed -n 1p)
    elif [ "$home" != "$target" ]; then
        sources+=" refs/heads/$home"
    fi
    stray=$(among <(git rev-list $sources "^$head") < "$own/not-made" | sed -n 1p)
    if [ -n "$stray" ]; then stop_with elsewhere "$target" "$home" "$(git rev-parse --short "$stray")"; fi
}
"""
# It reads both sides' versions, then the resolution, and fails if that has a marker. A line that only looks like one,
# such as a heading's underline, was in a side too: below the same title, or at least as often.
_HAS_NO_MARKER = r"""
FNR == 1 { side = FILENAME == ARGV[1] ? "ours" : FILENAME == ARGV[2] ? "theirs" : "resolved"; previous = "" }
{ sub(/[ \t\r]+$/, "") }
/^(=======$|(<<<<<<<|[|][|][|][|][|][|][|]|>>>>>>>)( |$))/ {
    key = $0 == "=======" ? previous "\n" $0 : $0
    total[side, $0]++
    if (++seen[side, key] > seen["ours", key] && side == "resolved" && seen[side, key] > seen["theirs", key]) new[$0]
}
{ previous = $0 }
END {
    for (line in new)
        if (total["resolved", line] > total["ours", line] && total["resolved", line] > total["theirs", line]) exit 1
}
"""
_MARKERS = (
    f"has_no_marker='{_HAS_NO_MARKER}'"
    + r"""
stop_if_markers_remain() {
    if [ ! -s "$own/conflict" ]; then return; fi
    local ours base remaining=()
    local -A modes blobs
    read -r ours base < "$own/conflict"  # The second is the worktree as it was before the markers.
    while IFS= read -r -d '' path; do
        write_versions "$path"
        LC_ALL=C awk "$has_no_marker" "$own/"{ours,base,theirs}.version || remaining+=("$path")
    done < "$own/unresolved"
    if ((${#remaining[@]})); then stop_with unresolved "${remaining[@]}"; fi
}
"""
)
MERGE_CHECKS = _UNFINISHED + _FOREIGN + _MARKERS
