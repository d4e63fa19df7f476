"""Merges what a worktree has changed into the files of a workspace, three-way. Neither side need have committed."""

from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.text import counted, head, plain
from enki_tui.tools.worktrees.scripts import names_in

_LISTED_BYTES = 1_500
# An awk function, for what git writes with --marker-size=40.
IS_MARKER = """
function is_marker(sign,  start) { start = substr($0, 1, 40); return gsub(sign, "", start) == 40 }
"""
# Git calls it a conflict if both sides add lines at one place. Both are kept, unless one holds the other already.
_KEEP_BOTH = r"""
is_marker("<") { part = 1; ours = theirs = "\n"; next }
part == 1 && is_marker("[|]") { part = 2; next }
part == 2 { if (!is_marker("=")) exit 1; part = 3; next }
part == 3 && is_marker(">") {
    both = index(ours, theirs) ? ours : index(theirs, ours) ? theirs : ours substr(theirs, 2)
    printf "%s", substr(both, 2); part = 0; next
}
part == 1 { ours = ours $0 "\n"; next }
part == 3 { theirs = theirs $0 "\n"; next }
{ print }
"""
# From the top of the target, with the trees `base` and `theirs`, `merge_trees` sets `ours` and `result`. It looks only
# at the files that `theirs` has changed, and writes none. `write_result` then does that.
MERGE_FUNCTIONS = (
    f"keep_both='{IS_MARKER}{_KEEP_BOTH}'"
    + r"""
export GIT_LITERAL_PATHSPECS=1
is_doubted() { false; }
in_merge_index() { GIT_INDEX_FILE=$own/merge.index git "$@"; }
differing() { git diff-tree -r -z --name-only --no-renames --ignore-submodules "$@"; }
put() { in_merge_index update-index --add --replace --cacheinfo "$1" "$2" "$3"; }
file_in() { git ls-tree "$1" -- "$2" | sed -n 's/^\([0-7]*\) \(blob\|commit\) \([0-9a-f]*\).*/\1 \3/p'; }
put_as_in() {
    local mode blob
    read -r mode blob < <(file_in "$1" "$2") || true
    if [ -n "$blob" ]; then put "$mode" "$blob" "$2"; else in_merge_index update-index --force-remove -- "$2"; fi
}
put_as_on_disk() {
    while IFS= read -r -d '' path; do
        if [ -d "$path" ] && [ ! -L "$path" ]; then put_as_in "$(git mktree < /dev/null)" "$path"
        else printf '%s\0' "$path"; fi
    done > "$own/on-disk"
    in_merge_index update-index --add --remove --replace -z --stdin < "$own/on-disk"
}
write_versions() {
    local side mode blob
    for side in base ours theirs; do
        read -r mode blob < <(file_in "${!side}" "$1") || true
        modes[$side]=$mode
        blobs[$side]="$mode $blob"
        if [[ $mode == 100* ]]; then git cat-file blob "$blob"; fi > "$own/$side.version"
    done
}
merge_file() {
    local path=$1 mode status=0 list=
    local -A modes blobs
    write_versions "$path"
    # Git leaves even these two cases open where a file and a folder have one name.
    if [ "${blobs[ours]}" = "${blobs[base]}" ]; then put_as_in "$theirs" "$path"; return; fi
    if [ "${blobs[theirs]}" = "${blobs[base]}" ]; then put_as_in "$ours" "$path"; return; fi
    local versions=("$own/ours.version" "$own/base.version" "$own/theirs.version")
    git merge-file -p --diff3 --marker-size=40 "${versions[@]}" > "$own/wide" 2>/dev/null || status=$?
    if [[ ${modes[ours]} != 100* || ${modes[theirs]} != 100* ]] || ((status > 127)) || is_doubted "$path"; then
        put_as_in "$ours" "$path"
        printf '%s\0' "$path" >> "$own/unmergeable"
        return
    elif ((status == 0)); then
        cp "$own/wide" "$own/merged"
    elif [ -n "${modes[base]}" ] && LC_ALL=C awk "$keep_both" "$own/wide" > "$own/merged"; then
        if [ -n "$(tail -c 1 "$own/wide")" ]; then truncate -s -1 "$own/merged"; fi
        list=joined
    else
        git merge-file -p --diff3 -L "$ours_label" -L base -L "$theirs_label" "${versions[@]}" > "$own/merged" || true
        list=marked
    fi
    if [ "${modes[theirs]}" = "${modes[base]}" ]; then mode=${modes[ours]}; else mode=${modes[theirs]}; fi
    put "$mode" "$(git hash-object -w --no-filters "$own/merged")" "$path"
    if [ -n "$list" ]; then printf '%s\0' "$path" >> "$own/$list"; fi
}
merge_trees() {
    rm -f "$own/merge.index"
    for list in changed joined marked unmergeable; do : > "$own/$list"; done
    git diff-tree -r --no-renames "$base" "$theirs" | sed -n 's/^:.*160000 [^\t]*\t//p' | tr '\n' '\0' > "$own/skipped"
    in_merge_index read-tree "$base"
    differing "$base" "$theirs" | put_as_on_disk
    ours=$(in_merge_index write-tree)
    in_merge_index read-tree -i -m --aggressive "$base" "$ours" "$theirs"
    in_merge_index ls-files -u -z | cut -z -f 2- | uniq -z > "$own/unmerged"
    while IFS= read -r -d '' path; do merge_file "$path"; done < "$own/unmerged"
    result=$(in_merge_index write-tree)
}
# Prints why the file cannot be written. A read-only mount shows as a file that its owner cannot write.
obstacle_to() {
    local folder=$1
    if [ -f "$1" ] && [ ! -L "$1" ] && [ ! -w "$1" ] && [ -n "$(find "./$1" -perm -u+w)" ]; then
        echo "$1 is read-only"
    elif [ -d "$1" ] && [ ! -L "$1" ] && [ -n "$(file_in "$result" "$1")" ] &&
        find "./$1" ! -type d -print0 | cut -z -c 3- | grep -zvxFf <(tr '\0' '\n' < "$own/deleted") > /dev/null; then
        echo "$1 is a folder with other files"
    fi
    while [[ $folder == */* ]]; do
        folder=${folder%/*}
        if [ -d "$folder" ] && [ ! -L "$folder" ]; then
            if [ ! -w "$folder" ]; then echo "$folder is read-only"; fi
            return
        elif [[ -e $folder || -L $folder ]] && ! grep -zqxF -- "$folder" "$own/deleted"; then
            echo "$folder is no folder"
            return
        fi
    done
}
write_result() {
    differing "$ours" "$result" > "$own/changed"
    differing --diff-filter=D "$ours" "$result" > "$own/deleted"
    obstacles=$(while IFS= read -r -d '' path; do obstacle_to "$path"; done < "$own/changed" | sort -u | sed -n 1,5p)
    if [ -n "$obstacles" ]; then echo "Nothing was changed, since in $PWD: ${obstacles//$'\n'/; }."; exit 1; fi
    # Git knows only two modes, and would make a private file readable by all.
    git diff-tree -r -z --no-renames --diff-filter=M "$ours" "$result" |
        while IFS=': ' read -r -d '' _ old new _ && IFS= read -r -d '' path; do
            if [[ $old == 100* && $old == "$new" ]]; then stat --printf '%a %n\0' -- "$path"; fi
        done > "$own/modes"
    while IFS= read -r -d '' path; do
        rm -f -- "$path"
        if [[ $path == */* ]]; then rmdir -p -- "${path%/*}" 2>/dev/null || true; fi
    done < "$own/deleted"
    differing --diff-filter=A "$ours" "$result" | in_merge_index checkout-index -z --stdin
    differing --diff-filter=MT "$ours" "$result" | in_merge_index checkout-index -f -z --stdin
    while IFS= read -r -d '' line; do chmod "${line%% *}" -- "${line#* }"; done < "$own/modes"
}
"""
)


@dataclass(frozen=True)
class Merged:
    """The files of a merge, by their names from the repository's top."""

    changed: list[str]
    joined: list[str]  # Both sides added lines at one place, and both were kept.
    marked: list[str]  # They have conflict markers.
    unmergeable: list[str]  # One side deleted it, or it is no text.
    skipped: list[str]  # Submodules, nested repositories, and what else git cannot add.

    @classmethod
    def left_in(cls, own: Path) -> "Merged":
        return cls(*(names_in(own / name) for name in ("changed", "joined", "marked", "unmergeable", "skipped")))

    @property
    def has_conflicts(self) -> bool:
        return bool(self.marked or self.unmergeable)

    def sentences(self) -> list[str]:
        """Of all but the conflicts."""
        lines = [f"Merged {counted(len(self.changed), 'file')}: {listed(self.changed)}."] if self.changed else []
        if self.joined:
            lines.append(f"Both sides added lines at one place in {listed(self.joined)}, and both were kept.")
        if self.skipped:
            lines.append(
                f"Not merged, as they are repositories of their own or git cannot add them: {listed(self.skipped)}."
            )
        return lines


def listed(names: list[str]) -> str:
    return plain(head(", ".join(names), _LISTED_BYTES))
