#!/bin/sh
# Stands between Cargo and rustc, so that what goes into an image does not depend on any folder.
# Cargo calls it with rustc's path and arguments, and names the crate in the environment.

case " $* " in
    *" --target "*) ;;
    *) exec "$@" ;; # A macro or a build script, which is not linked in.
esac

# Every symbol's name has a hash of this word, which Cargo derives from the package's path.
# One from Git may share its name and version with a release, so it keeps its repository and revision.
package=$CARGO_PKG_NAME-$CARGO_PKG_VERSION
case $CARGO_MANIFEST_DIR in */git/checkouts/*) package=$package-${CARGO_MANIFEST_DIR##*/git/checkouts/} ;; esac
for word do
    shift
    case $word in metadata=*) word="metadata=$package" ;; esac
    set -- "$@" "$word"
done

# The compiler's own messages keep the real paths. Of two prefixes that match, the later counts.
place=$CAISSON_CRATES/$CARGO_CRATE_NAME
exec "$@" --remap-path-scope=object \
    ${CAISSON_LIBRARY_MAP:+"--remap-path-prefix=$CAISSON_LIBRARY_MAP"} \
    ${CARGO_MANIFEST_DIR:+"--remap-path-prefix=$CARGO_MANIFEST_DIR=$place"} \
    ${OUT_DIR:+"--remap-path-prefix=$OUT_DIR=$place/generated"}
