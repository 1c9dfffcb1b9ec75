//! Quoting what the user wrote, and finding the word that they meant.

use crate::Error;

/// How much of a word is quoted or compared.
const MAX_WORD_BYTES: usize = 80;
/// How many alternatives an error lists.
const MAX_LISTED: usize = 40;

fn clipped(word: &str) -> &str {
    &word[..word.floor_char_boundary(MAX_WORD_BYTES)]
}

pub(crate) fn quoted(word: &str) -> String {
    let ellipsis = if word.len() > MAX_WORD_BYTES { "..." } else { "" };
    format!("`{}{ellipsis}`", clipped(word))
}

/// The closest of `valid`, if any is a slip away from `word` or is a longer or shorter form of it.
fn nearest<'a>(word: &str, valid: &[&'a str]) -> Option<&'a str> {
    let word = clipped(word).trim().to_lowercase().replace('_', "-");
    let close = |&candidate: &&'a str| {
        let distance = strsim::damerau_levenshtein(&word, clipped(candidate));
        let overlaps = word.len() >= 3 && (candidate.contains(&word) || word.contains(candidate));
        let is_slip = distance <= word.len().max(candidate.len()).div_ceil(3);
        let is_far_fetched = !overlaps && distance > 2;
        (overlaps || is_slip).then_some(((is_far_fetched, distance), candidate))
    };
    valid.iter().filter_map(close).min().map(|(_, candidate)| candidate)
}

/// Refuses `word`, which should have been one of `valid`.
pub fn unknown(what: &str, word: &str, valid: &[&str]) -> Error {
    let error = Error::new(format!("unknown {what} {}", quoted(word)));
    choices(suggest(error, word, valid), valid)
}

pub(crate) fn suggest(error: Error, word: &str, valid: &[&str]) -> Error {
    match nearest(word, valid) {
        Some(meant) => error.help(format!("did you mean `{meant}`?")),
        None => error,
    }
}

pub(crate) fn unsupported(what: &str, word: &str) -> Error {
    Error::new(format!("{what} {} is not supported by this version of Caisson", quoted(word)))
}

pub(crate) fn choices(error: Error, valid: &[&str]) -> Error {
    match valid.len() {
        1..=MAX_LISTED => error.help(format!("the choices are: {}", valid.join(", "))),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn slips_and_fragments_find_their_word_and_strangers_find_none() {
        let valid = ["net", "netdev", "sched", "on-fault", "mpk-switched-stack"];
        for (word, meant) in [
            ("nte", Some("net")),
            ("NetDev", Some("netdev")),
            ("scheduler", Some("sched")),
            ("on_fault", Some("on-fault")),
            ("switched", Some("mpk-switched-stack")),
            ("zebra", None),
            ("", None),
        ] {
            assert_eq!(nearest(word, &valid), meant, "{word}");
        }
    }
}
