"""The script that merges a session's worktree into its project."""

from enki_tui.tools.worktrees.merge_checks import MERGE_CHECKS
from enki_tui.tools.worktrees.merging import MERGE_FUNCTIONS
from enki_tui.tools.worktrees.missing_work import MISSING_WORK

# What the worktree has to give: not the files that were only copied there, the deletion of one that it only untracks,
# or a link that stands in for an ignored folder such as .venv.
_THEIRS = r"""
narrow_theirs() {
    in_merge_index read-tree "$theirs"
    while IFS= read -r path; do
        differing "$base" "$theirs" -- "$path" | while IFS= read -r -d '' name; do put_as_in "$base" "$name"; done
    done <<< "$copied"
    differing --diff-filter=D "$base" "$theirs" | while IFS= read -r -d '' path; do
        if [ -f "$tree/$path" ]; then put_as_in "$base" "$path"; fi
    done
    differing --diff-filter=A "$base" "$theirs" | while IFS= read -r -d '' path; do
        if [[ -L $tree/$path && -d $path ]] && GIT_LITERAL_PATHSPECS=0 git check-ignore -q -- "./$path"; then
            put_as_in "$base" "$path"
        fi
    done
    theirs=$(in_merge_index write-tree)
}
"""
# The ref `agreed` holds what the two sides last agreed on. Until a first merge, that is where the branches parted.
# Where the branches have since met again, what they share is newer than that.
# A file whose merged changes the project has all put back, as `git stash` does, counts as never merged.
_BASE = r"""
find_base() {
    base=$(git rev-parse -q --verify "$agreed" || echo "$fork")
    if [ -s "$own/fork" ]; then
        in_merge_index read-tree "$base"
        differing "$(cat "$own/fork")" "$fork" | while IFS= read -r -d '' path; do put_as_in "$fork" "$path"; done
        base=$(in_merge_index write-tree)
    fi
    files_put_back > "$own/put-back-now"
    in_merge_index read-tree "$base"
    while IFS= read -r -d '' path; do put_as_in "$fork" "$path"; done < "$own/put-back-now"
    # The user is told of them when the merge is complete, which a conflict puts off.
    if [ ! -s "$own/conflict" ]; then : > "$own/put-back"; fi
    cat "$own/put-back-now" >> "$own/put-back"
    base=$(in_merge_index write-tree)
}
"""
# A conflict counts as resolved only once that shows: the base then moves to the project's version, so the worktree's
# wins. A file that lacks the project's changes outside the conflict, as after `git checkout`, is doubted.
_RESOLUTIONS = r"""
is_doubted() { grep -zqxF -- "$1" "$own/doubted"; }
has_the_other_changes() {
    local -A modes blobs
    write_versions "$1"
    git merge-file -p --theirs "$own/ours.version" "$own/base.version" "$own/theirs.version" |
        cmp -s - "$own/theirs.version"
}
accept_resolutions() {
    : > "$own/doubted"
    if [ ! -s "$own/conflict" ]; then return; fi
    local ours earlier
    read -r ours earlier < "$own/conflict"
    in_merge_index read-tree "$base"
    is_answered() { [ -e "$own/answered" ] || [ "$(file_in "$earlier" "$1")" != "$(file_in "$theirs" "$1")" ]; }
    while IFS= read -r -d '' path; do
        if ! is_answered "$path"; then continue; fi
        if has_the_other_changes "$path"; then put_as_in "$ours" "$path"
        else printf '%s\0' "$path" >> "$own/doubted"; fi
    done < "$own/unresolved"
    while IFS= read -r -d '' path; do
        if is_answered "$path"; then put_as_in "$ours" "$path"; fi
    done < "$own/undecided"
    base=$(in_merge_index write-tree)
}
"""
# The project's files are written only if there is no conflict: those go to the worktree.
_MERGE = r"""cd "$copy"
stop_if_unfinished "$tree"
read_history
theirs=$(tree_of_the_files 2> "$own/errors") || { cat "$own/errors"; exit 1; }
GIT_INDEX_FILE=$own/index git ls-files -z --full-name --others --exclude-standard > "$own/not-added"
tip=$(git rev-parse HEAD)
source=$(git branch --show-current)
cd "$top"
stop_if_unfinished "$top"
head=$(git rev-parse HEAD)
target=$(git branch --show-current)
stop_if_from_elsewhere
stop_if_markers_remain
fork=$(git rev-parse "$(git merge-base "$head" "$tip")^{tree}")
find_base
narrow_theirs
accept_resolutions
merge_trees
cat "$own/not-added" >> "$own/skipped"
if [ "$ours" != "$result" ] || [ -s "$own/unmergeable" ]; then
    git update-ref --create-reflog "$before" "$(git commit-tree -m "Before merging $branch" "$ours")"
fi
if [ -s "$own/marked" ] || [ -s "$own/unmergeable" ]; then
    (cd "$tree" && in_merge_index checkout-index -f -z --stdin < "$own/marked")
    git update-ref "$agreed" "$base"
    echo "$fork" > "$own/fork"
    rm -f "$own/answered"
    cp "$own/marked" "$own/unresolved"
    cp "$own/unmergeable" "$own/undecided"
    echo "$ours $theirs" > "$own/conflict"
    stop_with conflict
fi
files_lacking_work > "$own/lacking"
branches_left_behind > "$own/left-behind"
write_result
: > "$own/conflict"
: > "$own/unresolved"
if [ "$theirs" = "$fork" ] && ! git rev-parse -q --verify "$agreed" > /dev/null &&
    git merge-base --is-ancestor "$tip" "$head"; then
    stop_with empty
fi
git update-ref "$agreed" "$theirs"
echo "$tip" >> "$own/merged-tips"
echo "$fork" > "$own/fork"
if git merge-base --is-ancestor "$tip" "$head"; then
    commits=none
elif git merge-base --is-ancestor "$head" "$tip" && git read-tree -m -i "$head" "$tip" 2>/dev/null; then
    git update-ref -m "merge $branch: Fast-forward" HEAD "$tip" "$head"
    git rev-parse "$tip^{tree}" > "$own/fork"
    commits=taken
else
    commits=left
fi
stop_with "$commits" "$target" "$source"
"""
SESSION_MERGE = MERGE_FUNCTIONS + MERGE_CHECKS + MISSING_WORK + _THEIRS + _BASE + _RESOLUTIONS + _MERGE


def agreed_ref(name: str) -> str:
    return f"refs/enkiball/merged/{name}"


def before_ref(name: str) -> str:
    """It holds the project's versions of the files that the last merge wrote, and its reflog those of earlier ones."""
    return f"refs/enkiball/before-merge/{name}"
