if grep -q forbidden; then echo "The guard says no." >&2; exit 2; fi
