"""Parts of the script that merges a session's worktree: finds its work that the project lacks, or no longer has."""

from enki_tui.tools.worktrees.merging import IS_MARKER

# Git also sees a conflict where the project has edited beside the worktree's lines. So this fails only if, within a
# conflict, the project lacks a line that the worktree added, or has one that it removed, or the lines were only moved.
_CONFLICTS_KEEP_THE_WORK = r"""
is_marker("<") { part = "ours"; split("", count); split("", lines); next }
part == "ours" && is_marker("[|]") { part = "base"; next }
part == "base" && is_marker("=") { part = "theirs"; next }
part == "theirs" && is_marker(">") {
    part = differs = ""
    for (line in lines) {
        added = count["theirs", line] - count["base", line]
        if (added > 0 && count["ours", line] < count["theirs", line]) exit 1
        if (added < 0 && count["ours", line] >= count["base", line]) exit 1
        if (added) differs = 1
    }
    if (!differs) exit 1
    next
}
part { count[part, $0]++; lines[$0] }
"""
# Both tests are about the change from the tree `base` to `theirs`, and the project's version in `ours`.
_FUNCTIONS = r"""
are_all_files() { [[ ${modes[base]} == 100* && ${modes[ours]} == 100* && ${modes[theirs]} == 100* ]]; }
is_put_back() {
    local -A modes blobs
    write_versions "$1"
    are_all_files && [[ ${modes[ours]} == "${modes[base]}" || ${modes[theirs]} == "${modes[base]}" ]] &&
        git merge-file -p "$own/"{ours,theirs,base}.version > "$own/merged" 2>/dev/null &&
        cmp -s "$own/merged" "$own/ours.version"
}
has_the_change() {
    local -A modes blobs
    write_versions "$1"
    if [ "${blobs[base]}" = "${blobs[theirs]}" ]; then return 0; fi
    if [[ ${modes[ours]} != 100* || ${modes[theirs]} != 100* ]]; then return 1; fi
    if [[ ${modes[ours]} == "${modes[base]}" && ${modes[theirs]} != "${modes[base]}" ]]; then return 1; fi
    if [[ ${blobs[theirs]#* } == "${blobs[base]#* }" || ${blobs[theirs]#* } == "${blobs[ours]#* }" ]]; then return; fi
    git merge-file -p --ours "$own/"{ours,base,theirs}.version > "$own/merged" 2>/dev/null || return 1
    cmp -s "$own/merged" "$own/ours.version" || return 1
    git merge-file -p --diff3 --marker-size=40 "$own/"{ours,base,theirs}.version > "$own/wide" || true
    LC_ALL=C awk "$conflicts_keep_the_work" "$own/wide"
}
# Prints the files from which the project has taken all that was merged, whatever else it has changed in them.
files_put_back() {
    local ours theirs=$base base=$fork
    differing "$base" "$theirs" | sort -z > "$own/merged-earlier"
    in_merge_index read-tree "$base"
    put_as_on_disk < "$own/merged-earlier"
    ours=$(in_merge_index write-tree)
    differing "$base" "$ours" | sort -z > "$own/still-changed"
    comm -z -23 "$own/merged-earlier" "$own/still-changed"
    differing "$ours" "$theirs" | sort -z | comm -z -12 - "$own/still-changed" | while IFS= read -r -d '' path; do
        if is_put_back "$path"; then printf '%s\0' "$path"; fi
    done
}
# Prints the files that will lack some of the worktree's work even after this merge. That may be the user's own edit,
# so they are left alone. The work includes the worktree's commits that the project's branch has already.
files_lacking_work() {
    local ours before_commits=$fork
    if [ -n "$start" ]; then git rev-list --topo-order --no-merges "$head" "^$start"; fi |
        among "$own/made" | among <(git rev-list "$tip" ${start:+"^$start"}) > "$own/shared"
    if [ -s "$own/shared" ]; then before_commits=$(tail -n 1 "$own/shared")^; fi
    git diff-tree --stdin --no-commit-id -r -z --name-only --no-renames --ignore-submodules < "$own/shared" |
        sort -zu > "$own/committed"
    differing "$fork" "$base" | sort -zu - "$own/committed" > "$own/merged-earlier"
    in_merge_index read-tree "$result"
    differing "$base" "$theirs" | sort -z | comm -z -13 - "$own/merged-earlier" | put_as_on_disk
    ours=$(in_merge_index write-tree)
    in_merge_index read-tree "$result"
    differing "$ours" "$theirs" | sort -z | comm -z -12 - "$own/merged-earlier" | while IFS= read -r -d '' path; do
        if grep -zqxF -- "$path" "$own/committed"; then base=$before_commits; else base=$fork; fi
        if ! is_copied "$path" && ! has_the_change "$path"; then printf '%s\0' "$path"; fi
    done
}
# Whether the tree $1 has all that changed from `base` to `theirs`.
has_all_changes() {
    local ours=$1 path
    while IFS= read -r -d '' path; do
        has_the_change "$path" || return 1
    done < <(comm -z -12 <(differing "$base" "$theirs" | sort -z) <(differing "$ours" "$theirs" | sort -z))
}
# Prints the branches, or detached commits, that the worktree has switched away from with work of its own that was
# never merged, and that neither it nor the project has by another way, such as a squash.
branches_left_behind() {
    local in_worktree=$theirs other base theirs
    touch "$own/merged-tips"
    while read -r other; do
        theirs=$(git rev-parse -q --verify "$other^{commit}") && base=$(git merge-base "$theirs" "$tip") || continue
        if [ -n "$(sed 's/^/^/' "$own/merged-tips" | git rev-list --ignore-missing --stdin "$theirs" "^$tip" "^$head" |
            among "$own/made")" ] && ! has_all_changes "$in_worktree" && ! has_all_changes "$head"; then
            printf '%s\0' "$other"
        fi
    done < "$own/switched-from"
}
is_copied() {
    local name
    while IFS= read -r name; do if [[ $1/ == "$name"/* ]]; then return 0; fi; done <<< "$copied"
    return 1
}
"""
MISSING_WORK = f"conflicts_keep_the_work='{IS_MARKER}{_CONFLICTS_KEEP_THE_WORK}'{_FUNCTIONS}"
